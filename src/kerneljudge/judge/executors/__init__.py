"""Where tasks are judged: in a pool of judges, or on a cluster."""
