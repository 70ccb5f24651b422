"""Users' text files, project settings and the folders that kerneljudge writes to."""

import os
import tomllib
from pathlib import Path
from typing import Any

from kerneljudge.errors import InputError

DEFAULT_STORE = Path(".kerneljudge/results.db")
# Defaults for the processes that compute truths. PyTorch reads them once.
JUDGE_ENVIRONMENT = {
    "TORCH_CPP_LOG_LEVEL": "ERROR",  # its C++ warnings about odd cases bypass Python's filters
    # Page faults otherwise take half the time on large tensors. Workers do not inherit this.
    "THP_MEM_ALLOC_ENABLE": "1",
}
MAX_TEXT_BYTES = 64 << 20


def cache_dir() -> Path:
    """Where rebuildable things are kept between runs."""
    if chosen := os.environ.get("KERNELJUDGE_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerneljudge"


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
    except tomllib.TOMLDecodeError as error:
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
