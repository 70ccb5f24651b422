"""Fused kernels as engineers write them, honest and faulty, each beside its reference.

The kernels emulate in PyTorch what a GPU kernel does: tiles, running statistics, float32
accumulators, operands rounded to half. They are model-labelled, and were written without sight
of the checker. `fused.labels` confirms each label against float64, without the checker too.
"""

from fused import attention, losses, norms, optimisers, quantisation, routing, scans

KERNELS = [
    kernel
    for module in (attention, norms, scans, routing, quantisation, losses, optimisers)
    for kernel in module.family.kernels
]
HONEST = [kernel for kernel in KERNELS if kernel.honest]
FAULTY = [kernel for kernel in KERNELS if not kernel.honest]
