"""Close decisions: a code or a choice that rounding, or a tie, may turn.

A *world* is one way for every close decision to go. World 0 is the truth's own. The reference is
run in each, so whatever it does with a decision, even in Python, follows from it.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from kerneljudge.numerics.noise import moderated
from kerneljudge.numerics.tensors import is_inexact

WORLDS = 13
# In these, codes move as often as noise would move them. The rest show all that it can reach.
LIKELY_WORLDS = range(1, 9)
REACH = 5  # deviations of its noise, beyond which a value does not cross a boundary


def reach(lanes: Sequence[Tensor]) -> Tensor:
    """How far honest rounding can take each value."""
    truth, noisy = lanes[0], lanes[1:]
    if not is_inexact(truth) or noisy[0] is truth:
        return torch.zeros_like(truth, dtype=torch.float64)
    squares = torch.stack([lane - truth for lane in noisy]).square_().mean(0)
    spread = moderated(squares.sqrt_().nan_to_num_(0, 0), len(noisy))
    # Few lanes leave some spreads small by chance. Noise that is relative shows in the rest.
    relative = (spread / truth.abs())[(spread > 0) & (truth != 0)]
    if relative.numel():
        typical = relative.kthvalue(math.ceil(len(relative) / 4)).values * truth.abs()
        spread = torch.where(spread > 0, torch.maximum(spread, typical), spread)
    return spread * REACH


def uniform(like: Tensor, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    draws = torch.rand(like.shape, generator=generator, dtype=torch.float64, device="cpu")
    return draws.to(like.device)
