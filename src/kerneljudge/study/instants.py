"""Times as programs write them, and as spreadsheets save them again."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from dateutil import parser

_YEAR_LAST = re.compile(r"\s*(\d\d?)[-/.](\d\d?)[-/.]\d{4}\b")
_NAMED_MONTH = re.compile(r"(\d\d?[ -][A-Za-z]{3,9}\.?[ -]|[A-Za-z]{3,9}\.? \d\d?,? )\d{4}\b")
_WRITTEN = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00")
_UNIX = re.compile(r"\d{9,10}(\.\d+)?")


def instant_reader(column: Iterable[str]) -> Callable[[str], str]:
    """Reads one cell, into UTC and one length, so that text order is time order.

    Whether the day or the month comes first is taken from the column's days above 12.
    """
    dates = [(int(date[1]), int(date[2])) for date in filter(None, map(_YEAR_LAST.match, column))]
    day_first = {first > 12 for first, second in dates if max(first, second) > 12}

    def read(cell: str) -> str:
        if not cell:
            return ""
        ambiguous = dates and len(day_first) != 1 and _YEAR_LAST.match(cell)
        if ambiguous:
            raise ValueError("could put the day or the month first; write it as 2026-03-01 14:30")
        try:
            if _WRITTEN.fullmatch(cell):  # as this returns it, and spelling it again is slow
                datetime.fromisoformat(cell)
                return cell
            moment = _moment(cell, True in day_first)
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            raise ValueError("is not a time such as 2026-03-01 14:30") from None
        return moment.isoformat(timespec="microseconds")

    return read


def _moment(cell: str, day_first: bool) -> datetime:
    if cell[4:5] in ("-", "/") and cell[:4].isdigit():
        return datetime.fromisoformat(cell.replace("/", "-").upper())
    if _YEAR_LAST.match(cell) or _NAMED_MONTH.match(cell):
        parsed: datetime = parser.parse(cell, dayfirst=day_first)
        return parsed
    if _UNIX.fullmatch(cell):
        return datetime.fromtimestamp(float(cell), UTC)
    return datetime.fromisoformat(cell)
