"""The flags of `plot efficacy`, and the keys of its `--comparison`."""

from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path

from kerneljudge.errors import InputError, suggestion
from kerneljudge.report.figures.output import CostOptions
from kerneljudge.report.figures.page import Width
from kerneljudge.study.efficacy import SpeedupOver
from kerneljudge.study.selection import listed

_INCHES = (1.5, 14.0)


class Mode(StrEnum):
    ABSOLUTE = "absolute"
    RELATIVE = "relative"


class Mark(StrEnum):
    SCATTER = "scatter"
    BAR = "bar"


@dataclass(frozen=True, kw_only=True)
class Options(CostOptions):
    """Draw what treatments change: speedup, solved rate and token cost, against their controls."""

    comparison: tuple[str, ...] = ()
    """One panel, as 'treatment=PACKET;title=...' or 'pairs=CSV;...'. Repeatable. Without any, a
    panel for each packet."""
    pairs_csv: Path | None = None
    """For one panel: its control and treated setups, as `compare --write-pairs` writes them."""
    intervention: str | None = None
    """For one panel: the packet or harness; beside --pairs-csv, the treatment's name."""
    control_label: str | None = None
    """For one panel: what the key calls the control."""
    tag_file: Path | None = None
    """The kernels, one a line. Otherwise all that were served."""
    mode: Mode = Mode.ABSOLUTE
    """Draw control and treated, or the change between them."""
    mark: Mark = Mark.SCATTER
    """Draw points or bars."""
    speedup_over: SpeedupOver = SpeedupOver.SOLVED
    """Take speedups over the kernels that both solved, or over all, with failures at 1x."""
    row_width: Width | float | None = None
    """The width of the row of panels, in place of --width: one of its choices, or inches."""
    no_success_row: bool = False
    """Leave out the solved rate."""

    @property
    def relative(self) -> bool:
        return self.mode == Mode.RELATIVE

    @property
    def inches(self) -> float:
        width = self.row_width
        if width is not None and self.width != Options.width:
            raise InputError("--row-width and --width each set the width. Give one.")
        if width is None or isinstance(width, str):
            return Width(width or self.width).inches
        if not _INCHES[0] <= width <= _INCHES[1]:
            raise InputError(f"--row-width must be from {_INCHES[0]:g} to {_INCHES[1]:g} inches.")
        return width


@dataclass(frozen=True)
class PanelKeys:
    """The keys of one --comparison."""

    treatment: str = ""
    pairs: str = ""
    title: str = ""
    intervention: str = ""
    observations: str = ""
    control_label: str = ""
    placeholders: str = ""
    pending: str = ""
    difference: str = ""
    comparators: str = ""
    comparator_set: str = ""

    @classmethod
    def parse(cls, text: str) -> "PanelKeys":
        known = {one.name.replace("_", "-"): one.name for one in fields(cls)}
        given: dict[str, str] = {}
        for part in filter(str.strip, text.split(";")):
            key, equals, value = map(str.strip, part.partition("="))
            key = key.casefold().replace("_", "-")
            if key not in known:
                hint = suggestion(key, known) or f" The keys are {', '.join(known)}."
                raise InputError(f"--comparison: no key is named '{key}'.{hint}")
            if known[key] in given:
                raise InputError(f"--comparison: {key} is given twice.")
            given[known[key]] = "all" if key == "difference" and not equals else value
            if not given[known[key]]:
                raise InputError(f"--comparison: {key} has no value.")
        if ("treatment" in given) == ("pairs" in given):
            raise InputError(f"--comparison '{text}': give either treatment= or pairs=.")
        if "comparator_set" in given and "comparators" not in given:
            raise InputError("--comparison: comparator-set needs comparators=.")
        return cls(**given)

    @property
    def tables(self) -> list[Path]:
        return [Path(name) for name in listed(self.observations)]

    @property
    def files(self) -> list[Path]:
        return self.tables + [Path(name) for name in (self.pairs, self.comparators) if name]
