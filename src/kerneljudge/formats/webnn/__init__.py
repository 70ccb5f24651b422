"""WebNN's conformance vectors, from web-platform-tests, as problems."""
