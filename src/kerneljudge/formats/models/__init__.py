"""Judging a backend, a set of operator kernels, inside whole models."""
