"""The kinds of problem. Each is a folder that the judge and its workers know only by name."""
