"""Clocks, the interleaved sampler, stopping rules and the execution context."""
