"""Python files as solutions of named problems."""

import re
from collections.abc import Collection
from pathlib import Path

from kerneljudge.errors import InputError


def python_solutions(path: Path, names: Collection[str]) -> dict[str, list[Path]]:
    """A file solves the only problem, or the one that it or its folder is named after.

    Of the attempts that `solve` kept in a folder, the last counts.
    """
    if not path.is_dir():
        named = [name for name in names if _folder_name(name) in (path.stem, path.parent.name)]
        if not named and len(names) != 1:
            raise InputError(
                f"{path}: which of the {len(names)} problems does it solve? Name one with --ops."
            )
        return {min(named or names): [path]}
    found = {}
    for name in names:
        stem = _folder_name(name)
        attempts = {
            int(match[1]): file
            for file in (path / stem).glob("*.py")
            if (match := re.search(r"_implementation_v(\d+)$", file.stem))
        }
        places = [path / f"{stem}.py", path / name / "submission.py"]
        if files := [attempts[max(attempts)]] if attempts else list(filter(Path.is_file, places)):
            found[name] = files
    return found


def _folder_name(name: str) -> str:
    return name.replace("/", "__")
