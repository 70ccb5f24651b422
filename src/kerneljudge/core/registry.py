"""Formats and runtimes by name. This is all that the judge and its workers know of them.

Another package adds one with an entry point in `kerneljudge.formats` or `kerneljudge.runtimes`.
"""

from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError

if TYPE_CHECKING:
    from kerneljudge.core.problem import Format, Problem
    from kerneljudge.core.runtime import Runtime

# The first that recognises a run takes it.
FORMATS = {
    "distributed": "kerneljudge.formats.distributed.format:DistributedFormat",
    "function": "kerneljudge.formats.function.format:FunctionFormat",
    "gpumode": "kerneljudge.formats.gpumode.format:GpuModeFormat",
    "webnn": "kerneljudge.formats.webnn.format:WebnnFormat",
    "flashinfer": "kerneljudge.formats.flashinfer.format:FlashInferFormat",
    "models": "kerneljudge.formats.models.format:ModelsFormat",
    "kernelbench": "kerneljudge.formats.kernelbench.format:KernelBenchFormat",
    "aten": "kerneljudge.formats.aten.format:AtenFormat",
}
# Each is a built-in candidate too.
RUNTIMES = {
    "aten": "kerneljudge.core.runtime:Runtime",
    "decomp": "kerneljudge.runtimes.pytorch:Decomposed",
    "compile": "kerneljudge.runtimes.pytorch:Compiled",
    "onnxruntime": "kerneljudge.runtimes.onnx.runtime:OnnxRuntime",
}


def formats() -> list["Format"]:
    return [find_format(name) for name in _plugins("formats") | FORMATS]


def find_format(name: str) -> "Format":
    found: Format = _resolve("formats", FORMATS, name)()
    return found


def open_problem(task: Task, settings: Settings) -> "Problem":
    return find_format(task.format).open(task, settings)


def builtins() -> list[str]:
    return list(RUNTIMES | _plugins("runtimes"))


def is_builtin(candidate: str) -> bool:
    return candidate.partition(":")[0] in builtins()


def find_runtime(name: str) -> "Runtime":
    """`compile`, or with an option, `compile:eager`."""
    kind, _, option = name.partition(":")
    found: Runtime = _resolve("runtimes", RUNTIMES, kind)(option)
    return found


def _resolve(group: str, own: dict[str, str], name: str) -> type:
    home = own.get(name) or _plugins(group).get(name)
    if home is None:
        raise InputError(f"'{name}' is not among the {group} that are installed.")
    found: type = resolve_name(home)
    return found


@cache
def _plugins(group: str) -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=f"kerneljudge.{group}")}
