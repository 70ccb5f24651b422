"""How much memory judging a problem takes in one process: the judge, or its worker.

The factors are counts of copies, checked against the processes' peak sizes.
"""

from kerneljudge.core.memory import free_memory, parse_size, show_size
from kerneljudge.core.settings import Settings
from kerneljudge.formats.kernelbench.setup import Setup

# Four float64 lanes of each live result, and the temporaries of an operator's parts.
_TRUTH_COPIES = 48
# A weight in float64 and its square, while the layer that holds it runs.
_WEIGHT_COPIES = 4
# A worker gets 1 GiB beyond the limit. The guards' copies may take this much of it.
_ALLOWANCE = 640 << 20
_PROCESSES = 3  # the judge, the solution's worker and the baseline's
_SLICE_BYTES = 256 << 20  # larger slices are no faster


def memory_limit(settings: Settings) -> int:
    """For one process."""
    if settings.max_memory is not None:
        return parse_size(settings.max_memory)
    return free_memory(settings.device) // _PROCESSES


def held_bytes(setup: Setup) -> int:
    """Without any truth: the inputs, the weights, both sides' results and copies of them."""
    f = setup.footprint
    guarded = _beside_model(setup, 6 * f.inputs + 4 * f.outputs + f.weights)
    return max(_beside_model(setup, 2 * f.inputs + f.outputs), guarded - _ALLOWANCE)


def _beside_model(setup: Setup, copies: int) -> int:
    f = setup.footprint
    recorded = 8 * f.results + 2 * f.weights if setup.operators is not None else 0
    return (copies + f.weights + _live(setup) + recorded) * (1 + setup.backward)


def truth_bytes(setup: Setup) -> tuple[int, int]:
    """What the truth and its budget add: the part that slices divide, and the rest."""
    f = setup.footprint
    weights = f.weights * (_TRUTH_COPIES // 2 if setup.backward else _WEIGHT_COPIES)
    return _TRUTH_COPIES * max(_live(setup), f.inputs // 4, f.outputs), weights


def timing_bytes(setup: Setup) -> int:
    """Fresh values need a pool and more buffers, and sampled calls are kept for checking."""
    f = setup.footprint
    return _beside_model(setup, 14 * f.inputs + 9 * f.outputs + 2 * f.weights) - _ALLOWANCE


def _live(setup: Setup) -> int:
    return setup.footprint.results if setup.backward else setup.footprint.peak


def slices_needed(setup: Setup, limit: int) -> float:
    """At most 1 if the truth fits whole; infinite if nothing would do."""
    divisible, fixed = truth_bytes(setup)
    room = limit - held_bytes(setup) - fixed
    return divisible / room if room > 0 else float("inf")


def slices_wanted(setup: Setup) -> float:
    return truth_bytes(setup)[0] / _SLICE_BYTES


def jobs_that_fit(setup: Setup, settings: Settings) -> int:
    """How many such problems can be judged side by side."""
    free = free_memory(settings.device) // _PROCESSES
    needed = min(held_bytes(setup) + sum(truth_bytes(setup)), memory_limit(settings))
    return max(1, free // max(1, needed))


def refusal(setup: Setup, settings: Settings, why: str = "") -> str:
    needed = held_bytes(setup) + (sum(truth_bytes(setup)) if why else truth_bytes(setup)[1])
    limit = show_size(memory_limit(settings))
    have = (
        f"--max-memory allows {limit}"
        if settings.max_memory
        else f"its share of what is free is {limit}"
    )
    least = "about" if why else "at least"
    return (
        f"judging it takes {least} {show_size(needed)} a process{why}, and {have}. "
        "Resize it with --shrink or --set NAME=VALUE, or raise --max-memory."
    )
