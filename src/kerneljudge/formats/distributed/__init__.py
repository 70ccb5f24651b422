"""Distributed problems: inputs shared out among ranks, and the truth of the whole."""
