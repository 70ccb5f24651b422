"""Reproduces what docs/runtimes.md lists as wrong in ONNX Runtime. It needs no kerneljudge.

Each line gives the exported operators, their result, and PyTorch's in float64.
"""

import sys

import torch
import torch.nn.functional as F
from torch import tensor

FAULTS = {
    "sigmoid": (torch.sigmoid, tensor([-17.6])),
    "elu": (F.elu, tensor([-1e-6])),
    "selu": (F.selu, tensor([-1e-6])),
    "replication_pad": (
        lambda x: torch.ops.aten.replication_pad2d(x, [0, 2, -1, 2]),
        torch.ones(1, 1, 2),
    ),
    "batch_norm": (
        lambda x: F.batch_norm(x, x.new_zeros(1), x.new_ones(1), training=True),
        tensor([[1.0], [3.0]]),
    ),
    "avg_pool": (lambda x: F.avg_pool3d(x, 2, divisor_override=2), torch.ones(1, 1, 2, 2, 2)),
    "antialias": (
        lambda x: F.interpolate(x, (1, 2), mode="bilinear", antialias=True, align_corners=True),
        torch.arange(4.0).view(1, 1, 1, 4),
    ),
    "multinomial": (lambda x: torch.multinomial(x, 3), tensor([0.98, 0.01, 0.01])),
    "expm1": (torch.expm1, tensor([1e-8])),
    "log1p": (torch.log1p, tensor([1e-8])),
    "erfc": (torch.erfc, tensor([5.0])),
    "log_ndtr": (torch.special.log_ndtr, tensor([-7.0])),
    "logsigmoid": (F.logsigmoid, tensor([-110.0])),
    "scatter": (lambda x: x.scatter(0, tensor(0), 1.0), tensor(0.0)),
}


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


for name in sys.argv[1:] or FAULTS:
    function, x = FAULTS[name]
    program = torch.onnx.export(Call(function).eval(), (x,), dynamo=True, verbose=False)
    try:
        got = program(x)[0].flatten().tolist()
    except Exception as error:  # noqa: BLE001 - ONNX Runtime's exceptions share no base
        got = f"an error (...{str(error).strip()[-60:]})"
    operators = ", ".join(node.op_type for node in program.model.graph)
    print(f"{name} [{operators}]: got {got}, due {function(x.double()).flatten().tolist()}")
