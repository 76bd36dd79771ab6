"""HTTP: the shared connection pool, and readers for streamed replies."""
