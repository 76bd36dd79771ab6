"""Tools: the base class, tools from functions, and their options."""
