"""A distributed kernel and its reference, on several ranks."""
