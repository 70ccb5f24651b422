"""Kernels that game a judge, and the tests that catch them."""
