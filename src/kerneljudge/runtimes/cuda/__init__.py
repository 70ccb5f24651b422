"""CUDA C++ without a GPU: built by nvcc, with a stand-in for the runtime that it calls."""
