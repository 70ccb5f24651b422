"""Calls of everyday operators that no OpInfo sample reaches."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

aten = torch.ops.aten


def extra_samples(dtype: torch.dtype, device: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    if not dtype.is_floating_point:
        return
    for shape in ((), (7,), (3, 5), (2, 3, 4)):
        x, y = (torch.randn(shape, device=device).mul(3).to(dtype) for _ in range(2))
        chance = torch.rand(shape, device=device).to(dtype)
        calls = [
            partial(aten.native_dropout.default, x, 0.25, True),
            partial(aten.native_dropout.default, x, 0.5, False),
            partial(aten.rand_like.default, x),
            partial(aten.poisson.default, (chance.float() * 8).to(dtype)),
            partial(aten.copy_.default, x.clone(), y),
            partial(aten.fill_.Tensor, x.clone(), y.flatten()[0]),
            partial(aten.randperm.default, x.numel(), device=torch.device(device)),
            *(
                partial(op, x, scalar)
                for op in (aten.add.Scalar, aten.sub.Scalar, aten.mul.Scalar, aten.div.Scalar)
                for scalar in (3, -0.7)
            ),
            *(partial(op, x, 1.5) for op in (aten.fmod.Scalar, aten.remainder.Scalar)),
            *(partial(op, x, 0.5) for op in (aten.clamp_max.default, aten.clamp_min.default)),
            *(
                partial(aten._to_copy.default, x, dtype=target)
                for target in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
            ),
        ]
        for call in calls:
            yield str(call.func), call
