"""Which setup is the control of which: from a pairs file, or from the stored fields."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from kerneljudge.errors import InputError, suggestion
from kerneljudge.study.cells import Series, Study
from kerneljudge.study.csvfile import write_csv
from kerneljudge.study.sheets import read_sheet

Pair = tuple[Series, Series]  # control, treated
_COLUMNS = ("control", "treated")


def write_pairs(path: Path, study: Study, pairs: Sequence[tuple[str, str]]) -> None:
    for name in chain(*pairs):
        if name not in study.series or study.series[name].canon:
            raise InputError(f"--write-pairs pairs setups, and {name} is not one.")
    write_csv(path, _COLUMNS, pairs)


def read_pairs(path: Path, study: Study) -> list[Pair]:
    sheet = read_sheet(path, _COLUMNS)
    sheet.require(*_COLUMNS)
    rows: dict[Pair, object] = {}
    for row, *names in zip(sheet.cells.index, *map(sheet.text, _COLUMNS), strict=True):
        try:
            control, treated = map(study.find, names)
        except InputError as error:
            raise InputError(f"{path}, row {row}: {error}") from None
        if control == treated:
            raise sheet.error(row, f"{control.name} cannot be its own control")
        if (control, treated) in rows:
            raise sheet.error(row, f"a duplicate of row {rows[control, treated]}")
        rows[control, treated] = row
    if not rows:
        raise InputError(f"{path}: lists no pair.")
    return list(rows)


def treatment_pairs(
    setups: Sequence[Series], treatment: str, *, lenient: bool = False
) -> list[Pair]:
    """Each setup with this packet or harness, and the same model and language without it.

    A setup whose control has no rows is refused, or if `lenient` left out.
    """
    treated = {series: without for series in setups if (without := _without(series, treatment))}
    if not treated:
        known = {name for series in setups for name in (series.packet, series.harness) if name}
        raise InputError(
            f"No setup has the packet or harness '{treatment}'.{suggestion(treatment, known)}"
        )
    pairs = []
    for series, without in treated.items():
        found = _controls(series, without, setups)
        if len(found) > 1 or not (found or lenient):
            which = f"could be {' or '.join(one.name for one in found)}" if found else "has no rows"
            raise InputError(
                f"The control of {series.name} {which}. Narrow --setups, or give a pairs file."
            )
        pairs += [(control, series) for control in found]
    return pairs


def combined(name: str) -> str:
    """One spelling for a treatment: `b+A` is `a+b`."""
    return "+".join(sorted(filter(None, (part.strip() for part in name.casefold().split("+")))))


def _without(series: Series, treatment: str) -> tuple[str, str] | None:
    """The packet and harness of its control, if the series has the treatment."""
    if combined(series.packet) == combined(treatment):
        return "", series.harness
    if combined(series.harness) == combined(treatment):
        return series.packet, ""
    return None


def _controls(treated: Series, without: tuple[str, str], setups: Sequence[Series]) -> list[Series]:
    wanted = (treated.model, treated.language, *without)
    found = [one for one in setups if (one.model, one.language, one.packet, one.harness) == wanted]
    found = [one for one in found if one.experiment == treated.experiment] or found
    # Another temperature is a second treatment, so it makes no control.
    plain = "default" if treated.condition == treated.packet else treated.condition
    return [one for one in found if one.condition in (plain, treated.condition)]
