"""A problem's `task.yml`, and the files that it lists."""

from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import yaml

from kerneljudge.config import read_text
from kerneljudge.core.reading import typed
from kerneljudge.core.records import Source
from kerneljudge.core.sources import is_code
from kerneljudge.errors import InputError
from kerneljudge.privacy import is_secret_file

TASK_FILE, REFERENCE = "task.yml", "reference.py"
_SUBMISSION = "@SUBMISSION@"
_MOST_CHARACTERS = 1 << 20


class _File(msgspec.Struct):
    name: str
    source: str


class TaskFile(msgspec.Struct):
    files: list[_File]
    tests: list[dict[str, Any]]  # each is the keyword arguments of `generate_input`
    benchmarks: list[dict[str, Any]] = []
    description: str = ""
    config: dict[str, Any] = {}
    multi_gpu: bool = False


def find_problems(path: Path) -> dict[str, Path]:
    """Each problem's `task.yml`, named after its folder."""
    if not path.is_dir():
        is_yaml = path.suffix.lower() in (".yml", ".yaml")
        return {path.resolve().parent.name: path} if is_yaml else {}
    if (path / TASK_FILE).is_file():
        return {path.resolve().name: path / TASK_FILE}
    files = sorted(path.rglob(TASK_FILE))
    return {file.parent.relative_to(path).as_posix(): file for file in files}


def read_task_file(file: Path) -> TaskFile:
    text = read_text(file, _MOST_CHARACTERS)
    try:
        fits = _size(yaml.compose(text, yaml.SafeLoader), {}) <= _MOST_CHARACTERS
        content = yaml.safe_load(text) if fits else None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{file}: not YAML: {' '.join(str(error).split())}.") from None
    if not fits:
        raise InputError(f"{file}: its aliases expand it past {_MOST_CHARACTERS:,} characters.")
    task = typed(content, TaskFile, file, "a GPU MODE task")
    if not task.tests:
        raise InputError(f"{file}: tests: there are none.")
    return task


def _size(node: yaml.Node | None, known: dict[int, int]) -> int:
    """Its length with every alias written out, found without doing so."""
    if node is None or isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value if node else "")
    if id(node) not in known:
        is_mapping = isinstance(node, yaml.MappingNode)
        children = chain.from_iterable(node.value) if is_mapping else node.value
        known[id(node)] = 1 + sum(_size(child, known) for child in children)
    return known[id(node)]


def read_source(file: Path, task: TaskFile) -> Source:
    """One flat folder, as its harness makes, without the submission and the harness itself."""
    texts = {}
    for number, listed in enumerate(task.files):
        if listed.source == _SUBMISSION or listed.name == task.config.get("main"):
            continue
        if Path(listed.name).name != listed.name:
            raise InputError(f"{file}: files[{number}].name: {listed.name} is no plain file name.")
        if not (file.parent / listed.source).is_file():
            raise InputError(f"{file}: files[{number}].source: there is no {listed.source}.")
        if is_secret_file(Path(listed.source).name) and not is_code(listed.source):
            raise InputError(
                f"{file}: files[{number}].source: {listed.source} looks like a secret."
            )
        texts[listed.name] = read_text(file.parent / listed.source)
    if REFERENCE not in texts:
        raise InputError(f"{file}: files: none is named {REFERENCE}.")
    return Source(REFERENCE, texts)
