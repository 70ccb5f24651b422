"""The least time in which this machine could do a call's work. Generous: it must never be met."""

from dataclasses import dataclass

from kerneljudge.numerics.calls import Outcome
from kerneljudge.numerics.tensors import pieces, raw_bytes, tensors
from kerneljudge.roofline.limits import Limits
from kerneljudge.roofline.measuring import machine_rates as machine_rates
from kerneljudge.torchapi import storage_id

# Beyond what was measured. Data may sit in the nearest cache, and only be written.
_BANDWIDTH_MARGIN = 4
# Matrix units (AMX, tensor cores) run up to 16 times as fast as float32; Winograd saves 4 more.
_ARITHMETIC_MARGIN = 64


@dataclass(frozen=True)
class Work:
    bytes: int
    operations: int

    def least_seconds(self, limits: Limits) -> float:
        moving = self.bytes / (limits.levels[0].copy * _BANDWIDTH_MARGIN)
        return max(moving, self.operations / (limits.rate("float32") * _ARITHMETIC_MARGIN))


def least_work(reference: Outcome, operations: int) -> Work:
    """What no kernel can avoid. Reading is left out: an `any` or a `gather` reads little."""
    given = {storage_id(tensor) for tensor in tensors((reference.args, reference.kwargs))}
    results = tensors(reference.result)
    new = {storage_id(t): t for t in results if storage_id(t) not in given}
    # Zeros can be had from the system without writing them.
    written = sum(int(part.count_nonzero()) for t in new.values() for part in pieces(raw_bytes(t)))
    return Work(written, operations if written else 0)
