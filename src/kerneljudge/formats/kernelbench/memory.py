"""How much memory judging a problem takes. The factors are counts of copies.

On a CPU they are for one process, the judge or its worker, and were checked against the
processes' peak sizes. On a GPU they are for all together, and were counted in the code: there
the processes take turns, and spare copies wait on the host.
"""

from kerneljudge.core.devices import free_memory
from kerneljudge.core.memory import parse_size, show_size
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
_GPU_SLICE_BYTES = 8 << 30  # smaller ones would leave a GPU waiting for Python
# Two workers' CUDA contexts, their cache flushes, and the small results that they keep.
_GPU_RESERVE = 4 << 30


def memory_limit(settings: Settings) -> int:
    """For one process on a CPU, and for all of them on a GPU."""
    if settings.max_memory is not None:
        return parse_size(settings.max_memory)
    free = free_memory(settings.device)
    return free // _PROCESSES if settings.device == "cpu" else gpu_share(free)


def gpu_share(free: int) -> int:
    return max(free - _GPU_RESERVE, free // 2)


def held_bytes(setup: Setup, device: str) -> int:
    """Without any truth: the inputs, the weights, both sides' results and copies of them."""
    f = setup.footprint
    if device != "cpu":
        # A worker's given and guarded inputs and its result, beside two of the judge's cases and
        # the reference's result. Probing, timing and the making of a case take no more.
        running = _beside_model(
            setup, 4 * f.inputs + f.inputs // 4 + 2 * f.outputs + _weight_copies(setup)
        )
        return max(running, _beside_truth(setup, device))
    guarded = _beside_model(setup, 6 * f.inputs + 4 * f.outputs + f.weights)
    return max(_beside_model(setup, 2 * f.inputs + f.outputs), guarded - _ALLOWANCE)


def _beside_truth(setup: Setup, device: str) -> int:
    """What is held while a truth is computed."""
    if device == "cpu":
        return held_bytes(setup, device)
    # The probed case, the same with new values, and the worker's answer, each with a result.
    f = setup.footprint
    return (3 * f.inputs + 3 * f.outputs + f.weights + _weight_copies(setup)) * (1 + setup.backward)


def _weight_copies(setup: Setup) -> int:
    """Of the weights on a GPU: the judge's varied ones, and two models in each of two workers."""
    return 5 * setup.footprint.weights


def _beside_model(setup: Setup, copies: int) -> int:
    f = setup.footprint
    recorded = 8 * f.results + 2 * f.weights if setup.operators is not None else 0
    return (copies + f.weights + _live(setup) + recorded) * (1 + setup.backward)


def truth_bytes(setup: Setup) -> tuple[int, int]:
    """What the truth and its budget add: the part that slices divide, and the rest."""
    f = setup.footprint
    weights = f.weights * (_TRUTH_COPIES // 2 if setup.backward else _WEIGHT_COPIES)
    return _TRUTH_COPIES * max(_live(setup), f.inputs // 4, f.outputs), weights


def timing_bytes(setup: Setup, device: str) -> int:
    """What timing takes, with a pool of fresh values and the calls that are kept for checking."""
    if device != "cpu":
        return held_bytes(setup, device)
    f = setup.footprint
    return _beside_model(setup, 14 * f.inputs + 9 * f.outputs + 2 * f.weights) - _ALLOWANCE


def two_workers_fit(setup: Setup, device: str, limit: int) -> bool:
    """Whether a clean worker can time the baseline beside the kernel's, to check its clock."""
    if device == "cpu":
        return True  # each has its share
    f = setup.footprint
    second = _live(setup) + f.outputs
    return _beside_model(setup, 5 * f.inputs + second + _weight_copies(setup)) <= limit


def float64_fits(setup: Setup, device: str, limit: int) -> bool:
    """Whether a plain run in float64 fits on a GPU. A CPU has `--shrink` for such sizes."""
    f = setup.footprint
    wide = 2 * (f.inputs + f.peak + 2 * f.weights)
    return device != "cpu" and not setup.backward and _beside_truth(setup, device) + wide <= limit


def _live(setup: Setup) -> int:
    return setup.footprint.results if setup.backward else setup.footprint.peak


def slices_needed(setup: Setup, device: str, limit: int) -> float:
    """At most 1 if the truth fits whole; infinite if nothing would do."""
    divisible, fixed = truth_bytes(setup)
    room = limit - _beside_truth(setup, device) - fixed
    return divisible / room if room > 0 else float("inf")


def slices_wanted(setup: Setup, device: str) -> float:
    return truth_bytes(setup)[0] / (_SLICE_BYTES if device == "cpu" else _GPU_SLICE_BYTES)


def jobs_that_fit(setup: Setup, settings: Settings) -> int:
    """How many such problems can be judged side by side."""
    free = free_memory(settings.device) // _PROCESSES
    needed = min(
        held_bytes(setup, settings.device) + sum(truth_bytes(setup)), memory_limit(settings)
    )
    return max(1, free // max(1, needed))


def refusal(setup: Setup, settings: Settings, why: str = "") -> str:
    if why:
        needed = _beside_truth(setup, settings.device) + sum(truth_bytes(setup))
    else:
        needed = held_bytes(setup, settings.device) + truth_bytes(setup)[1]
    whose = "a process" if settings.device == "cpu" else "of the GPU's memory"
    limit = show_size(memory_limit(settings))
    have = (
        f"--max-memory allows {limit}"
        if settings.max_memory
        else f"its share of what is free is {limit}"
    )
    least = "about" if why else "at least"
    return (
        f"judging it takes {least} {show_size(needed)} {whose}{why}, and {have}. "
        "Resize it with --shrink or --set NAME=VALUE, or raise --max-memory."
    )
