"""The census of each suite that a run with these settings would use."""

from collections.abc import Callable, Iterable, Sequence

from kerneljudge.core.devices import check_device
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.census import Census, count_cases, summarise, trace_counts
from kerneljudge.formats.aten.opinfo import samples
from kerneljudge.formats.aten.traces import read_traces
from kerneljudge.numerics.calls import find_operator

Progress = Callable[[Sequence[str], str], Iterable[str]]  # given the operators and the suite


def take_census(
    settings: Settings, progress: Progress = lambda names, suite: names
) -> list[Census]:
    check_device(settings.device)
    if "models" in settings.suite:
        raise InputError("--suite models has whole models, and no tests per operator to count.")
    dtype, device = settings.dtype[0], settings.device
    chosen = tuple(str(find_operator(name)) for name in settings.ops)
    censuses = []
    for suite in (suite for suite in settings.suite if suite != "trace"):
        names = chosen or samples(dtype, device).operators()
        counts = {}
        for name in progress(names, suite):
            counts[name] = count_cases(suite, name, dtype, device, settings.seed or 0)
        censuses.append(summarise(suite, counts))
    if settings.trace:
        censuses.append(summarise("trace", trace_counts(read_traces(list(settings.trace)), chosen)))
    return censuses
