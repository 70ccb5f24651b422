"""Users' text files, project settings and the folders that kerneljudge writes to."""

import os
import sys
import tomllib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from kerneljudge.errors import InputError, JudgeError

DEFAULT_STORE = Path(".kerneljudge/results.db")
# Defaults for the processes that compute truths. PyTorch reads them once.
JUDGE_ENVIRONMENT = {
    "TORCH_CPP_LOG_LEVEL": "ERROR",  # its C++ warnings about odd cases bypass Python's filters
    # Page faults otherwise take half the time on large tensors. Workers do not inherit this.
    "THP_MEM_ALLOC_ENABLE": "1",
}
MAX_TEXT_BYTES = 64 << 20


def home() -> Path | None:
    """The home folder. None without HOME or an entry in the password file, as in containers."""
    try:
        return Path.home()
    except RuntimeError:
        return None


def cache_folder(name: str) -> Path:
    """A writable folder for one kind of rebuildable thing, kept between runs if it can be."""
    if wanted := _wanted_cache():
        with suppress(OSError):
            (wanted / name).mkdir(parents=True, exist_ok=True)
            if os.access(wanted / name, os.W_OK | os.X_OK):
                return wanted / name
    spare = Path(os.environ.get("TMPDIR") or "/tmp", f"kerneljudge-cache-{os.getuid()}")
    try:
        spare.mkdir(mode=0o700, exist_ok=True)
        if spare.lstat().st_uid != os.getuid():  # builds there would be run
            raise PermissionError(f"{spare} is another user's")
        (spare / name).mkdir(exist_ok=True)
    except OSError as error:
        raise JudgeError(f"no cache can be written ({error}). Set KERNELJUDGE_CACHE.") from None
    _warn_once(f"the cache {wanted or 'folder'} cannot be written, so {spare} is used.")
    return spare / name


def _wanted_cache() -> Path | None:
    if chosen := os.environ.get("KERNELJUDGE_CACHE"):
        return Path(chosen).absolute()
    if caches := os.environ.get("XDG_CACHE_HOME"):
        return Path(caches, "kerneljudge").absolute()
    return (own := home()) and own / ".cache" / "kerneljudge"


@cache
def _warn_once(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """The UTF-8 text of a user's file, or an error that names it."""
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path}: larger than the limit of {limit / 2**20:g} MiB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 (byte {error.start}). Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except RecursionError:
        raise InputError(f"{path}: nested too deeply.") from None
    except InputError:
        raise
    except ValueError as error:  # bad syntax, or a number of thousands of digits
        raise InputError(f"{path}: {error}.") from None


def project_file() -> Path | None:
    """The nearest pyproject.toml at or above the working directory."""
    here = Path.cwd()
    files = (folder / "pyproject.toml" for folder in (here, *here.parents))
    return next((file for file in files if file.is_file()), None)


def project_settings(*keys: str) -> dict[str, Any]:
    """The table `[tool.kerneljudge]`, or the one that `keys` name under it."""
    file = project_file()
    table = read_toml(file) if file else {}
    for key in ("tool", "kerneljudge", *keys):
        table = table.get(key, {})
        if not isinstance(table, dict):
            raise InputError(f"{file}: '{key}' must be a table.")
    return table
