"""Judging a solution, or a folder of kernels, on a whole problem."""
