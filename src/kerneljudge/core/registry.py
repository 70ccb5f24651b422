"""Formats by name. This is all that the judge and its workers know of them.

Another package adds one with an entry point in `kerneljudge.formats`.
"""

from kerneljudge.core.plugins import find_class, plugins
from kerneljudge.core.problem import Format, Problem
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings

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


def formats() -> list[Format]:
    return [find_format(name) for name in plugins("formats") | FORMATS]


def find_format(name: str) -> Format:
    found: Format = find_class("formats", FORMATS, name)()
    return found


def open_problem(task: Task, settings: Settings) -> Problem:
    return find_format(task.format).open(task, settings)
