"""The gates of LSTM and GRU cells, which CUDA fuses even when the layers are unfused."""

from typing import Any

import torch
from torch import Tensor

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.rules.base import Kind, Rule, register, stored


def _with_bias(call: Call, side: str) -> Tensor:
    gates: Tensor = call[f"{side}_gates"]
    return gates if call[f"{side}_bias"] is None else gates + call[f"{side}_bias"]


def _lstm(call: Call) -> tuple[Tensor, ...]:
    gates = (_with_bias(call, "input") + _with_bias(call, "hidden")).chunk(4, 1)
    admit, forget, emit = (gates[position].sigmoid() for position in (0, 1, 3))
    new = gates[2].tanh()
    cell = forget * call["cx"] + admit * new
    return emit * cell.tanh(), cell, torch.cat([admit, forget, new, emit], 1)


def _lstm_backward(call: Call) -> tuple[Any, ...]:
    admit, forget, new, emit = call["workspace"].chunk(4, 1)
    zeros, squashed = torch.zeros_like(call["cy"]), call["cy"].tanh()
    to_hidden = call.get("grad_hy", zeros)
    to_cell = to_hidden * emit * (1 - squashed * squashed) + call.get("grad_cy", zeros)
    parts = [
        to_cell * new * (1 - admit) * admit,
        to_cell * call["cx"] * (1 - forget) * forget,
        to_cell * admit * (1 - new * new),
        to_hidden * squashed * (1 - emit) * emit,
    ]
    to_gates = torch.cat(parts, 1)
    return to_gates, to_cell * forget, _to_bias(call, to_gates)


def _gru(call: Call) -> tuple[Tensor, ...]:
    inputs, hidden = (_with_bias(call, side).chunk(3, 1) for side in ("input", "hidden"))
    reset, update = ((inputs[position] + hidden[position]).sigmoid() for position in (0, 1))
    new = (inputs[2] + reset * hidden[2]).tanh()
    saved = torch.cat([reset, update, new, call["hx"], hidden[2]], 1)
    return new + update * (call["hx"] - new), saved


def _gru_backward(call: Call) -> tuple[Any, ...]:
    reset, update, new, before, hidden = call["workspace"].chunk(5, 1)
    gradient = call["grad_hy"]
    to_update = gradient * (before - new) * (1 - update) * update
    to_new = gradient * (1 - update) * (1 - new * new)
    to_reset = to_new * hidden * (1 - reset) * reset
    to_input = torch.cat([to_reset, to_update, to_new], 1)
    to_hidden = torch.cat([to_reset, to_update, to_new * reset], 1)
    biases = _to_bias(call, to_input), _to_bias(call, to_hidden)
    return to_input, to_hidden, gradient * update, *biases


def _to_bias(call: Call, to_gates: Tensor) -> Any:
    return stored(to_gates).sum(0) if call["has_bias"] else None


def _cell(name: str, parts: Any) -> None:
    reason = "The gates' sigmoids, tanh and products. The parts give the truth too."
    register(name, Rule(Kind.COMPOSITE, reason, parts=parts, truth=lambda call, _: parts(call)))


_cell("_thnn_fused_lstm_cell", _lstm)
_cell("_thnn_fused_lstm_cell_backward_impl", _lstm_backward)
_cell("_thnn_fused_gru_cell", _gru)
_cell("_thnn_fused_gru_cell_backward", _gru_backward)
