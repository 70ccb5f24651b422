"""What a reference does with its arguments, as seen in one run of it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kerneljudge.inputs.liberties import Writes, broadcasts, view_liberties
from kerneljudge.numerics.assertions import try_on_host
from kerneljudge.numerics.calls import Call, family
from kerneljudge.numerics.tensors import is_inexact, tensors
from kerneljudge.torchapi import DispatchMode, Operator, is_view


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They pass the values of their first argument on as they are.
_MOVES = _names(
    "_to_copy clone _unsafe_view index index_select gather masked_select cat stack repeat flip "
    "roll sort masked_fill constant_pad_nd"
)
_FORM_ONLY = _names(
    "empty_like zeros_like ones_like full_like rand_like randn_like new_empty new_zeros new_ones "
    "new_full new_empty_strided"
)
_GATHERS = _names("index index_select embedding")
_OVERWRITES = _names("copy fill zero")
_ALONG_DIM = _names(
    "gather scatter scatter_add scatter_reduce index_select index_add index_copy index_fill "
    "index_reduce"
)
PRODUCTS = _names("mm bmm addmm baddbmm mv convolution _scaled_mm")
# Where -inf means "masked". Elsewhere, as in a scan's gates, honest algorithms differ on it.
ABSORBING = _names(
    "_softmax _log_softmax _safe_softmax logsumexp logaddexp logcumsumexp amax max maximum topk "
    "sort argmax"
)
_ORDERINGS = _names("lt le gt ge")
_CLAMPS = _names("clamp clamp_min clamp_max hardtanh")
_EXPONENTIALS = _names(
    "exp exp2 expm1 sigmoid tanh sinh cosh silu gelu mish elu softplus log_sigmoid_forward erf "
    "_softmax _log_softmax _safe_softmax logsumexp logaddexp logcumsumexp glu "
    "binary_cross_entropy_with_logits"
)
_INDEX_TYPES = (torch.int32, torch.int64)
_TELLING_INTEGERS = 4  # fewer may match an argument's by chance
_PAST_OVERFLOW = 120.0  # exp overflows float32 at 88.7
_LARGEST_EPSILON = 1e-3
_HIDDEN_SHARE = 8  # only the truth pays for a fused operator's inner tensors, and no probe


class TooCostly(Exception):
    """The run outgrew its limits, and was stopped."""


@dataclass(frozen=True)
class Knee:
    """Scaling one of these arguments by `factor` takes an operator to where it changes."""

    sources: frozenset[int]
    factor: float
    about: str


@dataclass
class Usage:
    """Arguments go by their position among the leaves, and operators by their family."""

    reached: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    direct: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # unchanged
    written: set[int] = field(default_factory=set)
    places: dict[int, int] = field(default_factory=dict)  # how many an index can point at
    longest: dict[int, int] = field(default_factory=dict)  # a length, compared with positions
    scattered: set[int] = field(default_factory=set)  # indices at which a repeat is a race
    windows: set[int] = field(default_factory=set)  # the filters of convolutions
    knees: list[Knee] = field(default_factory=list)
    operations: int = 0
    largest: int = 0  # elements in one tensor
    pointwise: bool = True
    random: bool = False
    undefined: bool = False  # it cast a value to an integer type that cannot hold it
    overflows: bool = False  # float16 data grew past that type, and then entered a product
    # Ways in which it copes with inputs that do not fit together, as a kernel need not.
    liberties: set[object] = field(default_factory=set)


@dataclass(frozen=True)
class _Origin:
    sources: frozenset[int] = frozenset()
    same: frozenset[int] = frozenset()  # the sources whose values it holds unchanged


class Tracer(DispatchMode):
    """Fills `usage`. Only with `knees` does it look at floating values."""

    def __init__(
        self,
        arguments: dict[int, Tensor],
        knees: bool = False,
        most_operations: float = math.inf,
        most_elements: float = math.inf,
    ) -> None:
        super().__init__()
        self.usage = Usage()
        self._knees, self._most_operations = knees, most_operations
        self._most_elements = most_elements
        self._origins: WeakKeyDictionary[Any, _Origin] = WeakKeyDictionary()
        self._owners: WeakKeyDictionary[Any, frozenset[int]] = WeakKeyDictionary()
        self._writes = Writes()
        self._integers = {p: t for p, t in arguments.items() if t.dtype in _INDEX_TYPES}
        self._singles = {p for p, tensor in arguments.items() if tensor.shape[:1] == (1,)}
        self._float16 = {p for p, tensor in arguments.items() if tensor.dtype == torch.float16}
        for position, tensor in arguments.items():
            memory = tensor.untyped_storage()
            self._owners[memory] = owners = self._owners.get(memory, frozenset()) | {position}
            self._origins[memory] = _Origin(owners, owners)

    def dispatch(self, op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op == torch.ops.aten.lift_fresh.default:
            self._note_copy(args[0])
        if is_view(op):
            bounds = [t for p, t in self._integers.items() if p not in self.usage.places]
            self.usage.liberties |= view_liberties(op, args, kwargs, bounds)
            return op(*args, **kwargs)
        call, name, usage = Call(op, args, kwargs), family(op), self.usage
        if name in _FORM_ONLY:
            return call.run()
        written = tensors(call.written())
        read = call.tensors()
        if name in _OVERWRITES or "out" in kwargs:
            read = [tensor for tensor in read if not any(tensor is w for w in written)]
        origins = [self._origin(tensor) for tensor in read]
        sources = frozenset().union(*(origin.sources for origin in origins))
        self._note_integers(call, name)
        if self._knees and sources:
            self._note_knees(call, name, sources)
        if name in PRODUCTS:
            usage.overflows |= bool(sources & self._float16) and any(map(_is_past_float16, read))
        if name in _GATHERS and _gathered(call, name) > self._most_elements:
            raise TooCostly  # before it is allocated: long rows times many indices may be vast
        try_on_host(call)
        result = call.run()

        if torch.Tag.pointwise in op.tags or name == "copy":
            singles = [t for t, o in zip(read, origins, strict=True) if o.sources & self._singles]
            usage.liberties |= broadcasts(name, singles, result)
        if name == "copy":
            usage.liberties |= self._writes.overwrites(written[0])
        moves = name in _MOVES or name == "copy"
        if name in ("_to_copy", "copy") and read and _is_undefined_cast(read[0], result):
            usage.undefined = True
        if name in ("_to_copy", "copy") and read and _quantises(read[0], result):
            name, moves = "quantising cast", False
        # An index stays an index when its padding is replaced.
        if name in (*_CLAMPS, "where") and not is_inexact(result):
            moves, origins = True, origins[1:] if name == "where" else origins
        for source in sources:
            usage.reached[source].add(name)
        for origin in origins[1:] if moves else origins:
            for source in origin.same:
                usage.direct[source].add(name)
        same = origins[0].same if moves and origins else frozenset()
        for tensor in written:
            usage.written |= self._owners.get(tensor.untyped_storage(), frozenset())
        for number, tensor in enumerate([*tensors(result), *written]):
            before = self._origin(tensor).sources
            kept = same if number == 0 else frozenset()
            self._origins[tensor.untyped_storage()] = _Origin(sources | before, kept)
            usage.largest = max(usage.largest, tensor.numel())
        if "attention" in name and "key" in call.named:
            usage.largest = max(usage.largest, _scores(call) // _HIDDEN_SHARE)
        usage.operations += 1
        usage.random |= torch.Tag.nondeterministic_seeded in op.tags and "attention" not in name
        usage.random |= bool(call.get("dropout_p"))
        usage.pointwise &= moves or not sources or torch.Tag.pointwise in op.tags
        if usage.operations > self._most_operations or usage.largest > self._most_elements:
            raise TooCostly
        return result

    def _origin(self, tensor: Tensor) -> _Origin:
        return self._origins.get(tensor.untyped_storage(), _Origin())

    def _note_copy(self, made: Tensor) -> None:
        """Integers that have been through NumPy or a list are known again by their values."""
        if made.dtype in _INDEX_TYPES and made.numel() >= _TELLING_INTEGERS:
            run = _as_bytes(made)
            owners = frozenset(p for p, given in self._integers.items() if run in _as_bytes(given))
            self._origins[made.untyped_storage()] = _Origin(owners, owners)

    def _note_integers(self, call: Call, name: str) -> None:
        usage = self.usage
        overwrites = name in ("scatter", "index_copy", "index_put", "put")
        for index, places in _indices(call, name):
            for source in self._origin(index).same:
                usage.places[source] = min(places, usage.places.get(source, places))
            if overwrites and not call.get("accumulate"):
                usage.scattered |= self._origin(index).sources
        if name == "convolution":
            usage.windows |= self._origin(call["weight"]).sources
        if name in _ORDERINGS and len(pair := call.tensors()) == 2:
            for lengths, positions in (pair, pair[::-1]):
                fixed = not self._origin(positions).sources and not is_inexact(positions)
                if fixed and positions.numel() > 1:
                    for source in self._origin(lengths).same:
                        usage.longest[source] = int(positions.max()) + 1

    def _note_knees(self, call: Call, name: str, sources: frozenset[int]) -> None:
        first = call.tensors()[0]
        if not first.is_floating_point() or first.itemsize == 1:
            return
        knees = self.usage.knees
        epsilon = call.get("eps") or _small(call.get("other") if name == "add" else call.get("min"))
        if name in _EXPONENTIALS and (size := _typical(first)):
            knees.append(Knee(sources, _PAST_OVERFLOW / size, f"{name.strip('_')} saturates"))
        elif epsilon and (size := _typical(first)):
            # The epsilon may stand beside the values or beside their squares.
            squares = size**2 if "eps" in call.named else size
            for factor in (math.sqrt(epsilon / squares), epsilon / size):
                knees.append(Knee(sources, factor, f"the epsilon {epsilon:.3g} matters"))
        elif name in _CLAMPS and (size := _typical(first)):
            ends = [abs(end) for end in call.args[1:] if isinstance(end, int | float)]
            if ends and size < max(ends) < 1e30:
                knees.append(Knee(sources, 2 * max(ends) / size, f"{name} takes effect"))


def _indices(call: Call, name: str) -> list[tuple[Tensor, int]]:
    """Each tensor of indices, with how many places it can point at."""
    if name in _ALONG_DIM:
        return [(call["index"], torch.atleast_1d(call["self"]).shape[call["dim"]])]
    if name in ("embedding", "_embedding_bag", "_embedding_bag_forward_only"):
        return [(call["indices"], len(call["weight"]))]
    if name in ("nll_loss_forward", "nll_loss2d_forward"):
        return [(call["target"], call["self"].shape[min(1, call["self"].dim() - 1)])]
    if name in ("take", "put"):
        return [(call["index"], call["self"].numel())]
    found, dim = [], 0
    if name in ("index", "index_put"):
        for index in call["indices"]:
            is_mask = index is not None and index.itemsize == 1
            if index is not None and not is_mask and dim < call["self"].dim():
                found.append((index, call["self"].shape[dim]))
            dim += index.dim() if is_mask else 1
    return found


def _gathered(call: Call, name: str) -> int:
    """About how many elements its result has, if no mask leaves some out."""
    indices = _indices(call, name)
    row = call.tensors()[0].numel() // max(1, math.prod(places for _, places in indices))
    return row * max((index.numel() for index, _ in indices), default=0)


def _as_bytes(integers: Tensor) -> bytes:
    return integers.cpu().long().numpy().tobytes()


def _scores(call: Call) -> int:
    """How many a fused attention has. It never holds them all, but its truth does."""
    return math.prod(call["query"].shape[:-1]) * int(call["key"].shape[-2])


def _quantises(source: Tensor, result: Tensor) -> bool:
    """Whether a cast turns floating values into integers or 8-bit floats."""
    is_coarse = not is_inexact(result) or result.itemsize == 1
    return is_inexact(source) and is_coarse and source.dtype != result.dtype


def _is_past_float16(tensor: Tensor) -> bool:
    wide = tensor.is_floating_point() and tensor.itemsize > 2 and tensor.numel() > 0
    return wide and float(tensor.detach().abs().max()) > torch.finfo(torch.float16).max


def _small(value: Any) -> float:
    return value if isinstance(value, float) and 0 < value <= _LARGEST_EPSILON else 0.0


def _typical(tensor: Tensor) -> float:
    sizes = tensor.detach().flatten()[:: 1 + tensor.numel() // 4096].float().abs()
    sizes = sizes[(sizes > 0) & (sizes < 1e4)]  # more is a mask's filling
    return float(sizes.median()) if len(sizes) else 0.0


def _is_undefined_cast(source: Tensor, result: Tensor) -> bool:
    if not source.is_floating_point() or is_inexact(result) or result.dtype == torch.bool:
        return False
    limits, wide = torch.iinfo(result.dtype), source.double()
    return not bool(((wide > limits.min - 1.0) & (wide < limits.max + 1.0)).all())
