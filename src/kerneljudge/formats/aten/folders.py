"""Kernel folders in BackendBench's layout."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kerneljudge.core.python_files import needed_files, python_files, required_arguments
from kerneljudge.core.records import Kernel
from kerneljudge.core.sources import COMPILED, code_files, gather_source
from kerneljudge.errors import InputError
from kerneljudge.numerics.calls import find_operator
from kerneljudge.torchapi import Operator, overloads, schema


@dataclass(frozen=True)
class Implementation:
    """The file chosen for one operator."""

    file: Path
    function: str
    notes: tuple[str, ...] = ()
    fault: str | None = None


def folder_name(operator: str) -> str:
    return operator.removeprefix("aten.").replace(".", "__")


def find_implementations(root: Path, attempt: int | None = None) -> dict[str, Implementation]:
    """By operator name. A folder that names no operator is kept, with that as its fault."""
    if not root.is_dir():
        raise InputError(f"{root}: not a folder of kernels.")
    found: dict[str, Implementation] = {}
    # Bare names first, so that a folder which spells out its overload replaces them.
    for folder in sorted(_operator_folders(root), key=lambda path: (_spelled(path.name), path)):
        chosen = _choose(folder, attempt)
        if chosen is None:
            continue
        file, notes = chosen
        function = f"{folder.name}_kernel_impl"
        try:
            names, fault = [str(op) for op in _operators(folder.name, file, function)], None
        except InputError as error:
            names, fault = [f"aten.{folder.name}"], str(error)
        if not fault and not _spelled(folder.name) and names != [f"aten.{folder.name}.default"]:
            notes += (f"The folder {folder.name} stands for {', '.join(names)}.",)
        for name in names:
            hidden = (f"{found[name].file.name} is not used.",) if name in found else ()
            found[name] = Implementation(file, function, notes + hidden, fault)
    return dict(sorted(found.items()))


def read_kernels(root: Path, attempt: int | None = None) -> dict[str, Kernel]:
    implementations = find_implementations(root, attempt)
    if not implementations:
        which = "" if attempt is None else f" of attempt {attempt}"
        inner = " It looks like one operator's folder: name the folder above it."
        raise InputError(
            f"{root}: no kernels{which}. Each is <operator>/<operator>_implementation*.py."
            + (inner if _attempts(root) else " `kerneljudge init` scaffolds them.")
        )
    return {name: _kernel(root, found) for name, found in implementations.items()}


def left_out(root: Path, attempt: int | None) -> list[str]:
    """A sentence for each operator's folder that holds Python, and yet gives no kernel."""
    sentences = []
    for folder in sorted(path for path in root.iterdir() if path.is_dir()):
        files = python_files(folder)
        if _attempts(folder) and _choose(folder, attempt) is None:
            sentences.append(f"{folder} is left out: it has no attempt {attempt}.")
        elif files and not _attempts(folder) and overloads(folder.name.rsplit("__", 1)[0]):
            wanted = f"{folder.name}_implementation.py"
            sentences.append(f"{files[0]} is left out: a kernel's file is named like {wanted}.")
    return sentences


def _kernel(root: Path, found: Implementation) -> Kernel:
    try:
        # A build may take these without naming them, as a linker takes a library.
        built = [p for p in code_files(found.file.parent, "**/*") if p.suffix.lower() in COMPILED]
        source = gather_source(root, found.file, needed_files(root, [found.file, *built]))
    except InputError as error:
        return Kernel(notes=found.notes, fault=str(error))
    return Kernel(None, source, found.function, found.notes, found.fault)


def _operator_folders(root: Path) -> list[Path]:
    return [path for path in root.iterdir() if path.is_dir() and _attempts(path)]


def _attempts(folder: Path) -> list[Path]:
    # Any prefix, so that a misnamed file is an error of its task and not a silent omission.
    return [file for file in python_files(folder) if "_implementation" in file.stem.lower()]


def _number(file: Path) -> int:
    numbers = re.findall(r"_[vV]?(\d+)", file.stem.lower().rpartition("_implementation")[2])
    return int(numbers[-1]) if numbers else -1


def _choose(folder: Path, attempt: int | None) -> tuple[Path, tuple[str, ...]] | None:
    files = _attempts(folder)
    prefix = f"{folder.name}_implementation".lower()
    files = [file for file in files if file.name.lower().startswith(prefix)] or files
    wanted = [file for file in files if attempt is None or _number(file) == attempt]
    if not wanted:
        return None
    file = max(sorted(wanted), key=_number)
    if len(files) == 1 or attempt is not None:
        return file, ()
    return file, (f"Took {file.name}, the last of {len(files)} attempts; --attempt picks another.",)


def _spelled(name: str) -> bool:
    """Whether it names an overload. `__and__` is a family, though it holds the separator."""
    return "__" in name and not overloads(name)


def _operators(name: str, file: Path, function: str) -> list[Operator]:
    if _spelled(name):
        return [find_operator(".".join(name.rsplit("__", 1)))]
    family = overloads(name)
    functional = [op for op in family if _is_functional(op)]
    if functional and not any(str(op).endswith(".default") for op in family):
        return functional
    # `where(condition, x, y)` is not for `where.default`, which takes the condition alone.
    default = find_operator(name)
    with suppress(InputError):  # an unreadable file is reported when it is gathered
        if (required := required_arguments(file, function)) > len(schema(default).arguments):
            return [op for op in functional if len(schema(op).arguments) >= required] or [default]
    return [default]


def _is_functional(op: Operator) -> bool:
    named = "dimname" in str(op).lower() or "names" in str(op).rpartition(".")[2]
    return not named and not any(argument.out for argument in schema(op).arguments)
