"""Plans a run, and judges each task with the kernel held in a worker process."""
