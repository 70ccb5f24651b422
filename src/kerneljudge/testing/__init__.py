"""Verdicts inside a user's own tests."""
