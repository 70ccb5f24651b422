"""What users call from Python and pytest, and the tools of a coding agent."""
