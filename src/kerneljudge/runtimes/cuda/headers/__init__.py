"""C++ headers that stand in for those of PyTorch and of NVIDIA's libraries."""
