"""The line of the user's source that an instruction came from."""

import linecache
import re
from difflib import SequenceMatcher
from pathlib import Path

from kerneljudge.runtimes.ptx.parser import Line

_LIBRARY_HEADER = re.compile(r"/include/.*\.(h|hpp|cuh)$|/include/c\+\+/|/triton/language/")


class Sources:
    def __init__(self, files: dict[int, str]) -> None:
        self._files = files
        self.texts: dict[str, str] = {}  # by name, of files that may since have moved or changed
        self.holder: Path | None = None  # a Python file that may have their text in a string

    def line(self, lines: tuple[Line, ...], quoted: bool = False) -> str:
        """The innermost of these that is in no library's header."""
        known = [(self._files.get(file, ""), number) for file, number in lines if number]
        own = [(file, number) for file, number in known if not _LIBRARY_HEADER.search(file)]
        if not known:
            return "an unknown line"
        file, number = own[0] if own else known[-1]
        name = Path(file).name
        text = self.texts.get(name) or "".join(linecache.getlines(file))
        source = [line.strip() for line in text.split("\n")]
        quote = f" `{source[number - 1]}`" if quoted and number <= len(source) and text else ""
        return f"{self._in_holder(source, number) or f'{name}:{number}'}{quote}"

    def _in_holder(self, source: list[str], number: int) -> str | None:
        if self.holder is None:
            return None
        held = [line.strip() for line in linecache.getlines(str(self.holder))]
        for start, there, size in SequenceMatcher(None, source, held, False).get_matching_blocks():
            if start < number <= start + size:
                return f"{self.holder.name}:{there + number - start}"
        return None
