"""Where a CPU raises, a GPU often asserts, and can then run nothing more in that process.

So before a reference is tried on values that may be outside its domain, the operators that
assert are tried on the host.
"""

from contextlib import suppress
from typing import Any

from kerneljudge.numerics.calls import Call, family
from kerneljudge.torchapi import DispatchMode, Operator

_ASSERTING = frozenset(
    {"binary_cross_entropy", "bernoulli", "multinomial", "poisson", "_assert_async"}
    | {"nll_loss_forward", "nll_loss2d_forward", "multi_margin_loss", "repeat_interleave"}
    | {"multilabel_margin_loss_forward", "max_unpool2d", "max_unpool3d", "masked_scatter"}
    | {"embedding", "_embedding_bag", "_embedding_bag_forward_only", "segment_reduce"}
    | {"index", "index_put", "_index_put_impl", "index_select", "take", "put"}
    | {"index_add", "index_copy", "index_fill", "index_reduce"}
    | {"gather", "scatter", "scatter_add", "scatter_reduce"}
)


def try_on_host(call: Call) -> None:
    """Raises what the CPU would, if the call is on a GPU and could assert there."""
    if family(call.op) in _ASSERTING and _is_on_gpu(call):
        on_host = call.copy("cpu")
        if on_host.get("generator") is not None:
            on_host = on_host.replace(generator=None)
        with suppress(NotImplementedError):  # a type that only the GPU has
            on_host.run()


class RaisingAssertions(DispatchMode):
    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try_on_host(Call(op, args, kwargs))
        return op(*args, **kwargs)


def _is_on_gpu(call: Call) -> bool:
    return any(tensor.is_cuda for tensor in call.tensors())
