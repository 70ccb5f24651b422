"""The versioned SQLite store and the records in it."""
