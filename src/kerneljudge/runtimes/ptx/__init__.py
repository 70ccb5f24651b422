"""Running PTX, the code that compilers for NVIDIA's GPUs emit, on a CPU and under checks."""
