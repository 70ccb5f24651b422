"""Timing a kernel that has passed, in one worker after another."""
