"""How much arithmetic a matrix product or a convolution does."""

from kerneljudge.numerics.calls import Call, family

# Where the left operand stands among the arguments.
_LEFT = dict.fromkeys(("mm", "bmm", "mv", "matmul", "linear"), 0)
_LEFT |= dict.fromkeys(("addmm", "baddbmm", "addmv"), 1)


def product_depth(call: Call) -> int:
    """The products that are summed into each element of the result; 0 for other operators."""
    name = family(call.op)
    if name in _LEFT and call.kwargs.get("alpha") != 0:
        return int(call.args[_LEFT[name]].shape[-1])
    if name == "convolution" and not call["transposed"]:
        return int(call["weight"].shape[1:].numel())
    return 0
