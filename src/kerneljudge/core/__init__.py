"""What every layer shares: tasks, cases, settings, records, and the interfaces of a format."""
