"""What runs a candidate. A runtime lives in the worker: the judge computes with PyTorch alone."""
