"""The inputs that a reference takes: their domain, the cases drawn from it, and shrinking."""
