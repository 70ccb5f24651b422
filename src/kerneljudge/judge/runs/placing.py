"""Taking a GPU for a run that names no device, if its code was written for one."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from kerneljudge.core.python_files import read_with_neighbours
from kerneljudge.core.records import Task
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge.executors.pool import Pool
from kerneljudge.judge.runs.running import Prepared, new_plan
from kerneljudge.runtimes.emulation.detection import is_gpu_source

# Not every mention: code for a CPU seeds `torch.cuda` too, and refuses what `is_cuda`.
_USES_CUDA = re.compile(
    r"""(?m)^[^#\n]*(["']cuda(:.*)?["']|\.cuda\(|assert \w+\.is_cuda|\.cuda\.[A-Z][a-z])"""
)


def plan_on_gpu(candidate: str, settings: Settings) -> Prepared | None:
    """The plan for a GPU, if there is one and every task names CUDA.

    One device serves a whole run, and a kernel for a CPU would crash on a GPU's tensors.
    """
    with Pool([None], None, fork=True) as pool:  # counting may start CUDA, which spoils forks
        if not pool.call("kerneljudge.core.devices:devices_of", "cuda"):
            return None
    texts = chain(_code_in(Path(candidate)), _code_in(settings.problems))
    if (text := next(filter(_names_cuda, texts), None)) is None:
        return None
    device = min(re.findall(r"""["'](cuda:\d+)["']""", text), default="cuda:0")
    try:
        prepared = new_plan(candidate, replace(settings, device=device))
    except InputError as error:
        print(f"Trying the CPU, since on the GPU: {error}", file=sys.stderr)
        return None
    named = [_names_cuda(_text(task)) for task in prepared.plan.tasks if task.kernel]
    if named and all(named):
        print(f"Judging on {device}, since it names CUDA. --device cpu emulates.", file=sys.stderr)
        return prepared
    if any(named):
        print("Judging on the CPU, since only some name CUDA. See --device.", file=sys.stderr)
    return None


def _code_in(path: Path | None) -> Iterator[str]:
    """A first look, which spares code for a CPU a second plan."""
    if path and path.suffix == ".py" and path.is_file():
        yield from read_with_neighbours(path).files.values()
    elif path:
        for file in sorted(path.rglob("*")) or [path]:
            if file.suffix in (".py", ".cu", ".json") and file.is_file():
                yield file.read_text("utf-8", "replace").replace(r"\n", "\n")


def _text(task: Task) -> str:
    problem = task.problem.files.values() if task.problem else ()
    return "\n".join([*problem, task.kernel.text if task.kernel else ""])


def _names_cuda(text: str) -> bool:
    return is_gpu_source(text) or bool(_USES_CUDA.search(text))
