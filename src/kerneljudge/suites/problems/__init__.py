"""Problems in KernelBench's format: a `Model`, its inputs, and sizes as module globals."""
