"""The only code that shares a process with a candidate."""
