"""Tools that send one HTTP request: templates, encodings, and what the model is shown."""
