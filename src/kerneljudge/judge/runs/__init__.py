"""Stored runs: making one, resuming it, and replaying a failure from it."""
