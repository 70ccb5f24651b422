"""Reproduces the half-precision faults that docs/tolerances.md lists. It needs no kerneljudge.

Each line gives an operator's results in float16 and bfloat16, and then in float64.
"""

import torch
import torch.nn.functional as F
from torch import tensor

FAULTS = {
    "grid_sampler_2d": lambda t: F.grid_sample(
        torch.eye(2, 300, dtype=t).roll(262, 1)[None, None],
        tensor([[[[0.75, -1]]]], dtype=t),
        align_corners=True,
    ),
    "_adaptive_avg_pool3d": lambda t: F.adaptive_avg_pool3d(
        torch.ones(1, 32, 32, 32, dtype=t), 2
    ).max(),
    "nll_loss2d_forward": lambda t: F.nll_loss(
        torch.full((1, 1, 1, 399), -1.9921875, dtype=t), torch.zeros(1, 1, 399).long()
    ),
    "histc": lambda t: torch.histc(tensor([3.798828125], dtype=t), 100, 0, 10).argmax(),
    "linalg_matrix_exp": lambda t: torch.linalg.matrix_exp(torch.eye(2, dtype=t))[0, 0],
    "polygamma": lambda t: torch.polygamma(5, tensor(8.9296875, dtype=t)),
    "soft_margin_loss": lambda t: F.soft_margin_loss(tensor(12, dtype=t), tensor(-1, dtype=t)),
    "logit_backward": lambda t: torch.ops.aten.logit_backward(
        torch.ones(1, dtype=t), tensor([0.80078125], dtype=t), 0.2
    ),
    "rsqrt": lambda t: torch.rsqrt(tensor([5.09375], dtype=t)),
}

if __name__ == "__main__":
    for name, call in FAULTS.items():
        results = (call(t).item() for t in (torch.float16, torch.bfloat16, torch.float64))
        print(f"{name:22}", *(f"{result:12.4g}" for result in results))
