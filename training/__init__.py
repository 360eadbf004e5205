"""One run, from its request to its summary, on any backend."""
