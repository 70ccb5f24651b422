"""Which values of one call come from the solution's own code, and which from PyTorch.

Memory that changes between PyTorch's operators was written by other code. Its values are the
solution's own unless PyTorch already had the very same, as after a copy or a product with one.
What an operator makes of own values is own too, on the same condition. Nor is a result own if
PyTorch has computed it as well, up to rounding.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.tensors import raw_bytes, tensors
from kerneljudge.numerics.unfused import run_as_usual
from kerneljudge.roofline.operators import ignores_first, other_operations, product_operations
from kerneljudge.torchapi import (
    DispatchMode,
    Operator,
    is_chain,
    is_view,
    outside_modes,
    run_chain,
    run_kernel,
)
from kerneljudge.worker.guards.guarded_memory import UNINITIALISED
from kerneljudge.worker.guards.profiles import is_housekeeping
from kerneljudge.worker.outputs import POISON

_SAMPLED_BYTES = 1024
_SAMPLED_ELEMENTS, _SAMPLES_KEPT = 1 << 16, 16  # of PyTorch's latest results of each size
_AGREEING_BITS = 0.7  # the share of a type's bits in which two roundings of one result agree
_HOST_CODE = "code on the host"  # stands among the operators for NumPy and the like


class _Entry(NamedTuple):
    fingerprint: int
    own: bool


class Ledger(DispatchMode):
    """Own code is what runs on a GPU, within `launch`, or with `host_counts` anywhere."""

    supports_higher_order_operators = True

    def __init__(self, host_counts: bool) -> None:
        super().__init__()
        self._host_counts, self._in_launch = host_counts, False
        self._entries: WeakKeyDictionary[UntypedStorage, _Entry] = WeakKeyDictionary()
        self._pytorchs: set[int] = set()  # the fingerprints of what own code had no part in
        self._samples: dict[int, deque[Tensor]] = defaultdict(lambda: deque(maxlen=_SAMPLES_KEPT))
        self.operators: set[str] = set()  # the families that did arithmetic
        self.operations = 0
        self.wrote = False  # own code changed some memory, if only by copying

    def begin(self, arguments: Any) -> None:
        """Start a call. A workspace shows by having changed since the last one."""
        self._pytorchs, self.operators, self.operations, self.wrote = set(), set(), 0, False
        self._samples.clear()
        for storage, entry in list(self._entries.items()):
            self._enter(storage, own=_fingerprint(storage) != entry.fingerprint)
        for storage in _storages(tensors(arguments)):
            self._enter(storage, own=False)

    def has_own(self, outcome: Any) -> bool:
        return any(self._is_own(t) and not self._is_known_to_pytorch(t) for t in tensors(outcome))

    @contextmanager
    def launch(self) -> Iterator[None]:
        """Goes round an emulated launch, whose own use of PyTorch is not the solution's."""
        if self._in_launch:
            yield
            return
        with outside_modes():
            self._look_at_all()
            self._in_launch = True
            try:
                yield
            finally:
                self._look_at_all()
                self._in_launch = False

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(op, Operator):
            return op(*args, **kwargs)
        if op.namespace != "aten":  # a custom operator may hold launches and operators
            return run_kernel(op, args, kwargs, self)
        if is_chain(op):
            with self:
                return run_chain(op, *args, **kwargs)
        call = Call(op, args, kwargs)
        if family(op) == "lift_fresh" and not args[0].untyped_storage().resizable():
            self.operators.add(_HOST_CODE)  # it wraps another library's array
        if is_view(op):
            for storage in _storages(call.tensors()):
                if storage not in self._entries:
                    self._look_at(storage)
            return call.run()
        for storage in _storages(call.tensors()):
            self._look_at(storage)
        from_own = any(self._entries[storage].own for storage in _storages(_read(call)))
        result = run_as_usual(call)
        self._record(call, result, from_own)
        return result

    def _record(self, call: Call, result: Any, from_own: bool) -> None:
        name, made = family(call.op), tensors((result, call.written()))
        if name in UNINITIALISED:  # it may hold the answer of an earlier call
            raw_bytes(result).fill_(POISON)
        if "batch_norm" in name:  # its schema does not say that it writes the statistics
            made += [t for t in call.tensors()[1:] if self._has_changed(t)]
        for storage in _storages(made):
            self._enter(storage, from_own)
        if not is_housekeeping(name):
            self.operators.add(name)
            self.operations += product_operations(call, result) or other_operations(call, result)
            for tensor in tensors(result):
                if not from_own and tensor.is_floating_point() and _storages([tensor]):
                    self._samples[tensor.numel()].append(_sample(tensor))

    def _is_own(self, tensor: Tensor) -> bool:
        return any(map(self._look_at, _storages([tensor])))

    def _is_known_to_pytorch(self, result: Tensor) -> bool:
        if not result.is_floating_point():
            return False
        own, rtol = _sample(result), torch.finfo(result.dtype).eps ** _AGREEING_BITS
        atol = rtol * float(own.nan_to_num(0, 0, 0).abs().median())
        others = (other.to(own.device) for other in self._samples[result.numel()])
        return any(own.allclose(other, rtol, atol, equal_nan=True) for other in others)

    def _has_changed(self, tensor: Tensor) -> bool:
        return any(self._entries[s].fingerprint != _fingerprint(s) for s in _storages([tensor]))

    def _look_at_all(self) -> None:
        for storage in list(self._entries):
            self._look_at(storage)

    def _look_at(self, storage: UntypedStorage) -> bool:
        """Bring its entry up to date, and say whether its values are own."""
        entry = self._entries.get(storage)
        own = self._in_launch or self._host_counts or storage.device.type != "cpu"
        if entry is None:  # a weight, unless other code than PyTorch's has allocated it
            return self._enter(storage, own and not storage.resizable())
        if entry.fingerprint == _fingerprint(storage):
            return entry.own
        if own:
            self.wrote = True
        else:
            self.operators.add(_HOST_CODE)
        return self._enter(storage, own)

    def _enter(self, storage: UntypedStorage, own: bool) -> bool:
        fingerprint = _fingerprint(storage)
        if not own:
            self._pytorchs.add(fingerprint)
        own = fingerprint not in self._pytorchs
        self._entries[storage] = _Entry(fingerprint, own)
        return own


def _read(call: Call) -> list[Tensor]:
    """The tensors whose values may last in what the call makes."""
    written = tensors(call.written())
    read = tensors((call.args, {k: v for k, v in call.kwargs.items() if k not in call.written()}))
    partly_kept = [t for t in written if any(t.nbytes < s.nbytes() for s in _storages([t]))]
    return (read[1:] if ignores_first(call) else read) + partly_kept


def _storages(found: Iterable[Tensor]) -> list[UntypedStorage]:
    with torch._C.DisableTorchFunction():
        dense = (t for t in found if t.layout == torch.strided and not t.is_meta and t.numel())
        return [tensor.untyped_storage() for tensor in dense]


def _sample(tensor: Tensor) -> Tensor:
    with torch._C.DisableTorchFunction():
        step = (tensor.numel() // _SAMPLED_ELEMENTS) | 1
        return tensor.detach().reshape(-1)[::step].to(torch.float64, copy=True)


def _fingerprint(storage: UntypedStorage) -> int:
    """The sum shows a change anywhere, and the sample a change of order."""
    with torch._C.DisableTorchFunction():
        data = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        total = data[: len(data) // 4 * 4].view(torch.int32).sum(dtype=torch.int32)
        sample = data[:: (len(data) // _SAMPLED_BYTES) | 1]
        return hash((len(data), int(total), bytes(sample.tolist())))
