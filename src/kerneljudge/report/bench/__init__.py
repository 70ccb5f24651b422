"""Benchmark results in the terminal and as a figure."""
