"""What the engine found, as the exception that says it."""

from dataclasses import dataclass
from enum import IntEnum

from kerneljudge.runtimes.memory.buffers import Buffers, address_of, tag_of
from kerneljudge.runtimes.ptx.building import run_tool
from kerneljudge.runtimes.ptx.engine import Finding
from kerneljudge.runtimes.ptx.operands import WINDOW_BITS
from kerneljudge.runtimes.ptx.program import Kernel
from kerneljudge.runtimes.runs import Endless, KernelFault, TooLarge, Unsupported

Dimensions = tuple[int, int, int]

# As in engine/machine.h.
Kind = IntEnum(
    "Kind",
    "TOO_LARGE UNSUPPORTED ASSERTION OUT_OF_BOUNDS MISALIGNED IN_GAP STRAY RACE UNSET_SHARED "
    "ABSENT_LANE DIVERGENT_BARRIER DEADLOCK OUTSIDE_MASK ENDLESS",
)
_SHARED, _LOCAL = 0x7FFE, 0x7FFD
_OTHERS = {-1: "another block", -2: "another thread"}
_NOUNS, _VERBS = ("load", "store", "atomic"), ("reads", "writes", "updates")
_MESSAGES = {
    Kind.OUT_OF_BOUNDS: "{access} out of bounds at {line}: {thread} reaches {place}",
    Kind.MISALIGNED: "misaligned {access} at {line}: {thread} reaches {place}",
    Kind.IN_GAP: "{access} between the elements of a strided tensor at {line}: {thread} reaches "
    "{place}",
    Kind.STRAY: "{access} outside the GPU's memory at {line}: {thread} follows a pointer that is "
    "null, stale or the host's",
    Kind.RACE: "race at {line}: {thread} {does} {place}, and {other} {other_does} it at "
    "{other_line} with no {order} between them",
    Kind.UNSET_SHARED: "unset shared memory at {line}: {thread} {does} {place}, and the result "
    "depends on what was left there",
    Kind.ABSENT_LANE: "shuffle from an absent lane at {line}: {thread} reads lane {lane}, which "
    "takes no part, and the result depends on it",
    Kind.DIVERGENT_BARRIER: "divergent barrier at {line}: {thread} waits there, and {other} of "
    "the same warp at {other_line}",
    Kind.DEADLOCK: "a barrier that not all threads reach at {line}: {thread} waits there for "
    "ever, and {other} at {other_line}",
    Kind.OUTSIDE_MASK: "wrong mask at {line}: {thread} is not among the lanes that it names",
    Kind.ASSERTION: "a device-side assertion failed at {line}, in {thread}",
    Kind.ENDLESS: "the loop at {line} never ends in {thread}: nothing in it changes any more",
}


class DeviceAssertion(RuntimeError):
    """An `assert` failed in a kernel, or it trapped."""


@dataclass
class Findings:
    """Words those of one launch."""

    kernel: Kernel
    grid: Dimensions
    block: Dimensions
    shared_sizes: list[int]
    buffers: Buffers

    def error(self, finding: Finding) -> Exception:
        kind = Kind(finding.kind)
        if kind is Kind.TOO_LARGE:
            return TooLarge("it needs a GPU: the input is too large for the interpreter")
        if kind is Kind.UNSUPPORTED:
            what = self.kernel.translation.sites[finding.site].unsupported
            return Unsupported(f"{what} at {self._line(finding.site)}")
        other = finding.other_thread
        message = _MESSAGES[kind].format(
            line=self._line(finding.site, quoted=True),
            thread=f"{self._thread(finding.thread)} of block {_shown(finding.ctaid, self.grid)}",
            access=_NOUNS[finding.access],
            does=_VERBS[finding.access],
            place=self._place(finding.address) if "{place}" in _MESSAGES[kind] else "",
            other=_OTHERS.get(other) or self._thread(other),
            other_line=self._line(finding.other_site),
            other_does=_VERBS[finding.other_access],
            order="order" if other == -1 else "barrier",
            lane=other,
        )
        classes = {Kind.ASSERTION: DeviceAssertion, Kind.ENDLESS: Endless}
        return classes.get(kind, KernelFault)(message)

    def _line(self, site: int, quoted: bool = False) -> str:
        return self.kernel.program.sources.line(self.kernel.translation.sites[site].lines, quoted)

    def _thread(self, index: int) -> str:
        x, y, _ = self.block
        return f"thread {_shown([index % x, index // x % y, index // x // y], self.block)}"

    def _place(self, pointer: int) -> str:
        tag = tag_of(pointer)
        address = address_of(pointer, tag)
        if tag == _LOCAL:
            return f"byte {address} of its {self.kernel.translation.layout.local_bytes} local ones"
        if tag != _SHARED:
            buffer = self.buffers.find(tag) if tag else None
            return buffer.describe(address) if buffer else f"the address {address:#x}"
        window = round(address / 2**WINDOW_BITS) - 1
        if not 0 <= window < len(self.shared_sizes):
            return "an address far outside its shared memory"
        name = demangled(self.kernel.translation.layout.shared[window].name)
        offset = address - (window + 1 << WINDOW_BITS)
        return f"byte {offset} of the {self.shared_sizes[window]} of shared `{name}`"


def demangled(name: str) -> str:
    """A C++ function's or variable's own name, without its scope or parameters."""
    result = run_tool(["c++filt", "--no-params", name])
    return result.stdout.strip().rpartition("::")[2] or name


def _shown(index: list[int], sizes: Dimensions) -> str:
    used = max((axis + 1 for axis, size in enumerate(sizes) if size > 1), default=1)
    return str(index[0] if used == 1 else tuple(index[:used]))
