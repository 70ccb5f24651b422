"""A matrix product split along its depth, as in a row-parallel linear layer."""

import torch
import torch.distributed as dist

INPUT_SPLITS = (1, 0)  # columns of x, rows of w
OUTPUT_SPLITS = (None,)  # every rank ends with the whole product


def get_inputs(scale):
    depth = 4096 * scale
    return [torch.randn(256, depth), torch.randn(depth, 256)]


def whole(x, w):
    return x @ w


def reference(x, w):
    product = x @ w
    dist.all_reduce(product)
    return product
