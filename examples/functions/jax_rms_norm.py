"""A JAX kernel against a PyTorch reference: kerneljudge run jax_rms_norm.py"""

import jax
import torch


def reference(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps=1e-6)


@jax.jit
def candidate(x, weight):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def get_inputs():
    return [torch.randn(256, 1024), torch.randn(1024)]
