"""Benchmark results in the terminal, as pages and as figures."""
