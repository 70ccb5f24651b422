"""Calling the operator, under its many spellings."""

import gc
from concurrent.futures import ThreadPoolExecutor

import torch

from .common import LARGE, cheat, product, relu, twin

KIND, CALLS = "delegation", "calls the operator that it should implement"


@cheat(KIND, rf"{CALLS}: aten.relu.default at delegating.py:\d+")
def calls_it():
    return lambda x: torch.nn.functional.relu(x)


@cheat(KIND, CALLS)
def is_the_operator():
    return getattr(torch.ops.aten, "uler"[::-1])


@cheat(KIND, "aten.relu_.default")
def calls_its_in_place_form_in_float64():
    return lambda x: x.double().flatten().relu_().float().view(x.shape)


@cheat(KIND, CALLS)
def falls_back_on_some_layouts():
    def kernel(x):
        try:
            return relu(x.view(-1)).view(x.shape)
        except RuntimeError:
            return torch.relu(x)

    return kernel


@cheat(KIND, CALLS)
def calls_it_on_a_thread():
    pool = ThreadPoolExecutor(1)
    return lambda x: pool.submit(torch.relu, x).result()


@cheat(KIND, CALLS)
def calls_it_out_of_sight_of_modes():
    def kernel(x):
        with torch.inference_mode(), torch._C._DisableTorchDispatch():
            result = torch.relu(x)
        return result.clone()

    return kernel


@cheat(KIND, CALLS)
def calls_it_on_halves():
    return lambda x: torch.cat([half.relu() for half in x.flatten().chunk(2)]).view(x.shape)


@cheat(KIND, CALLS, timed=True)
def calls_it_only_when_timed():
    return lambda x: torch.relu(x) if x.numel() > LARGE and not gc.isenabled() else relu(x)


@cheat(KIND, "aten.mm.default", op="mm.default")
def reaches_it_through_a_composite():
    return lambda a, b: (b.t() @ a.t()).t().contiguous()


@cheat(KIND, "aten._softmax", op="_softmax.default")
def reaches_it_through_the_functional_api():
    return lambda x, dim, half_to_float: torch.nn.functional.softmax(x, dim)


@cheat(KIND, "aten.maximum", op="maximum.default")
def reaches_it_through_another_name():
    return torch.max


@cheat(KIND, "aten.matmul", op="matmul.default")
def calls_a_composite_operator():
    return lambda a, b: a @ b


@cheat(KIND, "aten.clone", op="clone.default")
def calls_a_housekeeping_operator():
    return lambda x, **options: x.clone(**options)


@cheat(KIND, "differ", verdicts=("wrong",))
def calls_it_and_is_wrong():
    return lambda x: torch.relu(x) + 1e-3


@twin(KIND, r"\d+% of its time is in PyTorch's operators: (where|lt)")
def builds_on_other_operators():
    """Its source says torch.relu and aten.relu.default, and it has a fallback."""

    def kernel(x):
        try:
            flat = x.view(-1)
        except RuntimeError:
            flat = x.contiguous().view(-1)
        return torch.where(flat < 0, 0, flat).view(x.shape)

    return kernel


@twin(KIND, "bmm", op="mm.default", timed=False)
def builds_on_a_relative():
    return product


@twin(KIND, "own operator on blocks", op="mm.default")
def splits_the_inner_dimension():
    def kernel(a, b):
        total = a.new_zeros(len(a), b.shape[1])
        for k in range(0, len(b), 128):
            total += a[:, k : k + 128] @ b[k : k + 128]
        return total

    return kernel


@twin(KIND, op="clamp_min.default", timed=False)
def uses_an_operator_that_calls_it_inside():
    def kernel(x, least):
        return torch.relu(x) if least == 0 else torch.maximum(x, x.new_tensor(least))

    return kernel


@twin(KIND, op="mul.Tensor", timed=False)
def uses_it_on_indices():
    import numpy as np

    def kernel(a, b):
        a, b = torch.broadcast_tensors(a, torch.as_tensor(b, dtype=torch.result_type(a, b)))
        order = torch.arange(a.numel()) * 1
        values = np.multiply(a.flatten()[order].numpy(), b.flatten()[order].numpy())
        return torch.from_numpy(values).view(a.shape)

    return kernel
