"""KernelBench problems: a `Model`, and solutions that define `ModelNew`."""
