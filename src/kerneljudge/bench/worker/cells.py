"""Running users' code for one cell, and the measurements that take a single call."""

import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kerneljudge.bench.protocol import Failed, Job, Outcome
from kerneljudge.bench.worker import adapter
from kerneljudge.bench.worker.parameters import encodable
from kerneljudge.store.bench_records import Series, Strategy
from kerneljudge.timing.devices import wait_for_devices

# Cells share a process. Past this size they stop keeping their inputs, or a cache each.
SHARED_BYTES = 1 << 30
_LONGEST_TEXT = 4000
_OUR_FRAMES = ("kerneljudge.", "asv_runner.", "importlib", "contextlib")


@contextmanager
def users_code() -> Iterator[None]:
    """Turn whatever is raised within into `Failed`."""
    try:
        yield
    except BaseException as error:  # noqa: BLE001 - it may even call exit()
        raise Failed(failure(error)) from None


def failure(error: BaseException) -> Outcome:
    if adapter.is_skip(error):
        return Outcome("skipped", encodable(str(error).strip()) or None)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames)).strip()
    reason = f"{type(error).__name__}: {error}".removesuffix(": ").strip()
    return Outcome("failed", encodable(reason[:_LONGEST_TEXT]), encodable(trace[-_LONGEST_TEXT:]))


class RunningCell:
    """`beat` starts its timeout again, for a request that holds several samples."""

    def __init__(self, job: Job, variant: adapter.Variant, beat: Callable[[], None]) -> None:
        self.job, self.variant, self.beat = job, variant, beat
        self._strategy: Strategy | None = None

    @property
    def strategy(self) -> Strategy:
        """As the first set-up left it, which may assign attributes. Read it only after that."""
        assert self._strategy is not None
        return self._strategy

    @contextmanager
    def prepared(self) -> Iterator[None]:
        """Between set-up and teardown. No other cell runs meanwhile, as hooks may set globals."""
        self.beat()
        self.variant.setup()
        self._strategy = self._strategy or self.job.layers.resolve(self.variant.attributes())
        try:
            yield
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                self.variant.teardown()
            raise
        self.variant.teardown()
        # The next cell's inputs then land in the same memory. Buffers that stayed where they
        # first fell made one matrix product 4% faster than itself.
        self.variant.release(everything=adapter.quick_peak_memory() > SHARED_BYTES)


def returned_value(cell: RunningCell) -> Outcome:
    """Measure a `mem_` or `track_` benchmark."""
    with cell.prepared():
        value = cell.variant.value()
    # asv takes samples from a `track_` benchmark that timed something itself.
    given = value["samples"] if isinstance(value, dict) and "samples" in value else [value]
    samples = [float(sample) for sample in given if hasattr(sample, "__float__")]
    if not samples or len(samples) < len(given) or any(map(math.isinf, samples)):
        raise TypeError(f"the benchmark returned {value!r:.80}, which is not a finite number")
    if any(map(math.isnan, samples)):
        raise adapter.Skipped("it returned NaN")
    series = dict.fromkeys(cell.job.quantities, Series(samples))
    return Outcome("ok", series=series, strategy=cell.strategy)


def peak_memory(cell: RunningCell) -> Outcome:
    with cell.prepared():
        cell.variant.call()
        wait_for_devices()()
        series = Series([float(adapter.peak_memory())])
    return Outcome("ok", series={"peak_memory": series}, strategy=cell.strategy)
