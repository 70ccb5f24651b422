"""A kernel's exception as text for the judge."""

import traceback
from pathlib import Path

import kerneljudge

_OURS = (str(Path(kerneljudge.__file__).parent), "<frozen")
_MAX_SUMMARY, _MAX_TRACEBACK = 300, 16_000


def described(error: BaseException, folder: Path) -> tuple[str, str]:
    """One line, and the traceback without our own frames. File names are relative to `folder`."""
    details = traceback.TracebackException.from_exception(error)
    details.stack[:] = [frame for frame in details.stack if not frame.filename.startswith(_OURS)]
    first_line = str(error).strip().partition("\n")[0]
    summary = f"{type(error).__name__}: {first_line}".removesuffix(": ")[:_MAX_SUMMARY]
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        summary += " (past a worker's memory limit, which --max-memory sets)"

    def plain(text: str) -> str:
        return text.replace(f"{folder}/", "").encode(errors="replace").decode()

    return plain(summary), plain("".join(details.format())[-_MAX_TRACEBACK:])
