"""Child processes: the fork server, the channel to a child, its limits and its sandbox."""
