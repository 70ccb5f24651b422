"""Observations, scores and paired tables."""
