"""Inputs that break a kernel: their variations, what shows a fault, and how to shrink one."""
