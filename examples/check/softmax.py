"""An online softmax that passes on the inputs it was written for. `check` finds two faults."""

import torch

import kerneljudge


def reference(x):
    return torch.softmax(x, dim=-1)


def candidate(x):
    padded = torch.nn.functional.pad(x, (0, -x.shape[-1] % 32))
    peak, total = torch.full((len(x), 1), -torch.inf), 0
    for tile in padded.split(32, dim=-1):
        new_peak = torch.maximum(peak, tile.amax(-1, keepdim=True))
        total = total * (peak - new_peak).exp() + (tile - new_peak).exp().sum(-1, keepdim=True)
        peak = new_peak
    return (x - peak).exp() / total


if __name__ == "__main__":
    torch.manual_seed(0)
    print(kerneljudge.check(candidate, reference, (torch.randn(16, 128),), seed=1))
