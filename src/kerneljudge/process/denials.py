"""Telling from a kernel's error that the sandbox denied it something, and how to allow that."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder

_ABOUT_A_FILE = re.compile(
    r"No such file|Permission denied|not found|cannot open|does not exist",
    re.IGNORECASE,
)
_PATH = re.compile(r"""'(/[^'\n]+)'|(?<![\w./'"])(/[^\s:'",]+)""")
_PROGRAM = re.compile(r"\[Errno (?:2|13)\] [\w ]+: '([\w.+-]+)'")
_MODULE = re.compile(r"No module named '(\w+)")
_NETWORK = re.compile(
    r"Network is unreachable|name resolution|Connection refused|URLError|gaierror"
    r'|socket\.py", line [^\n]*\n(?:[^\n]*\n){1,2}PermissionError'
)
_ALWAYS_SHOWN = ("/usr/bin/", "/usr/lib", "/usr/include/", "/bin/", "/lib", f"{sys.prefix}/lib/")
_MOST_NAMED = 20


def denial(error: str) -> str | None:
    """A sentence, if `error` is about the network, or about a file that exists out here."""
    if path := next(_hidden_paths(error), None):
        return (
            f"The sandbox keeps {path} from it. --allow-read {shlex.quote(path)} lets it read "
            "that, and --no-sandbox gives it all your rights."
        )
    if "Read-only file system" in error:
        return "In the sandbox it can write only to its working folder. --no-sandbox lifts that."
    if _NETWORK.search(error):
        return "The sandbox has no network. --no-sandbox gives it all your rights."
    return None


def _hidden_paths(error: str) -> Iterator[str]:
    # Not the lines of a traceback that quote code or name its file.
    lines = [line for line in error.splitlines() if not line.startswith("  ")]
    for line in filter(_ABOUT_A_FILE.search, lines):
        for quoted, bare in _PATH.findall(line)[:_MOST_NAMED]:
            path = quoted or bare
            is_shown = path.startswith(_ALWAYS_SHOWN)
            if not is_shown and os.path.exists(path):  # noqa: PTH110 - it never raises
                yield path
        programs = filter(None, map(shutil.which, _PROGRAM.findall(line)))
        yield from (path for path in programs if not path.startswith(_ALWAYS_SHOWN))
    for name in _MODULE.findall(error)[:_MOST_NAMED]:
        spec = PathFinder.find_spec(name, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        if spec and "PYTHONPATH" in os.environ:
            yield from spec.submodule_search_locations or filter(None, [spec.origin])
