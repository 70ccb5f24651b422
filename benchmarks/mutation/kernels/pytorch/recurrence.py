"""h = gate * h + x along each row: a doubling scan in each chunk, and a carried state."""

import torch

# A product of gates can underflow to 0, and then meet an infinity that it would have kept.
ASSUME = ("finite", "nonempty")
BLOCK = 8


def candidate(logits, x):
    rows, columns = x.shape
    out = torch.empty(rows, columns)
    state = torch.zeros(rows, 1, dtype=torch.float32)
    for start in range(0, columns, BLOCK):
        a = 1.0 / (1.0 + torch.exp(-logits[:, start : start + BLOCK]))
        b = x[:, start : start + BLOCK].clone()
        shift = 1
        while shift < BLOCK:
            b[:, shift:] = b[:, shift:] + a[:, shift:] * b[:, :-shift]
            a[:, shift:] = a[:, shift:] * a[:, :-shift]
            shift *= 2
        h = a * state + b
        out[:, start : start + BLOCK] = h
        state.copy_(h[:, -1:])
    return out


def reference(logits, x):
    if logits.shape != x.shape:
        raise ValueError("logits and x must have one shape")
    h, states = 0, []
    for gate, term in zip(logits.sigmoid().unbind(1), x.unbind(1), strict=True):
        h = gate * h + term
        states.append(h)
    return torch.stack(states, dim=1)


def get_inputs(rows=4, columns=20):
    return torch.randn(rows, columns), torch.randn(rows, columns)
