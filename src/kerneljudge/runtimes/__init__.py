"""Adapters for what runs a candidate."""
