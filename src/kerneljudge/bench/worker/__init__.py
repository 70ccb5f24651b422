"""Runs in the environment under test, which may hold nothing but the standard library."""
