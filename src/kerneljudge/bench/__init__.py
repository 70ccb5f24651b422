"""asv-style benchmarks. Never imports PyTorch."""
