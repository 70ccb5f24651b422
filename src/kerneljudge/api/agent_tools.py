"""The judge as a coding agent's tools, over the Model Context Protocol.

Each tool runs the command line, so it judges and confines exactly as `run` does.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from kerneljudge import __version__
from kerneljudge.api.judge.feedback import feedback
from kerneljudge.core.python_files import needed_files
from kerneljudge.core.records import EMULATED, INTERPRETED, TaskRecord, Verdict
from kerneljudge.core.settings import Confinement
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import load_tasks

_LONGEST_SCRIPT = 20_000  # characters


class Tools:
    """The tools that an agent can call. Their docstrings are what it reads."""

    def __init__(self, confinement: Confinement, store: Path) -> None:
        self._root, self._store = Path.cwd().resolve(), store
        self._no_sandbox = ["--no-sandbox"] if confinement.no_sandbox else []
        self._flags = [*self._no_sandbox, *(f"--allow-read={p}" for p in confinement.allow_read)]
        self._flags += ["--sandbox"] if confinement.sandbox else []
        self._flags += [f"--max-memory={confinement.max_memory}"] if confinement.max_memory else []
        self._turn = anyio.Lock()  # so that no call disturbs another's timing

    async def judge_kernel(
        self,
        kernel: str,
        problem: str | None = None,
        timing: bool = False,
        dtype: str | None = None,
        assume: Sequence[str] = (),
        shrink: bool = False,
    ) -> str:
        """Say whether a kernel is right on many generated inputs, and with `timing`, how fast.

        `kernel` is the path of a Python file that defines reference, candidate and get_inputs();
        of a solution to `problem`, which is the path of a function, KernelBench, GPU MODE or
        FlashInfer-Bench problem; or of a folder of PyTorch operators' kernels. Triton and CUDA
        need no GPU. `assume` narrows the inputs: finite, contiguous, nonempty, sizes. `shrink`
        scales a large problem down.
        """
        flags = [f"--assume={word}" for word in assume] + ([f"--dtype={dtype}"] if dtype else [])
        flags += ["--shrink"] if shrink else []
        flags += [] if timing else ["--no-timing"]
        document, records = await self._run(kernel, problem, flags)
        return _described(document, records)

    async def compare_kernels(self, before: str, after: str, problem: str | None = None) -> str:
        """Judge two versions of a kernel on the same inputs, and time one against the other.

        Paths are as for judge_kernel. Two files that each hold a problem are held to the first's.
        """
        if problem is None and Path(self._checked(before)).is_file():
            problem = before
        first, old = await self._run(before, problem, ["--no-timing"])
        can_be_timed = all(
            record.verdict == Verdict.PASS and {INTERPRETED, EMULATED}.isdisjoint(record.labels)
            for record in old
        )
        timing = f"--against={self._checked(before)}" if can_be_timed else "--no-timing"
        second, new = await self._run(
            after, problem, [f"--seed={first['settings']['seed']}", timing]
        )
        return f"After: {_described(second, new, 'before')}\n\nBefore: {_described(first, old)}"

    async def reproduce_failure(self, run: int, task: str | None = None) -> str:
        """Shrink a failure of an earlier call, and give a script that fails until it is fixed.

        `run` is the number that the call gave. `task` chooses among several that failed.
        """
        chosen = ["--", task] if task else []
        found, said = await self._command("explain", f"--run={run}", *self._no_sandbox, *chosen)
        script = Path(found["script"]).read_text("utf-8") if found["script"] else ""
        return f"{said}\n\n{script}" if len(script) <= _LONGEST_SCRIPT else said

    async def _run(
        self, kernel: str, problem: str | None, flags: list[str]
    ) -> tuple[Any, list[TaskRecord]]:
        problems = [f"--problems={self._checked(problem)}"] if problem else []
        document, _ = await self._command(
            "run", self._checked(kernel), *problems, *flags, *self._flags
        )
        with open_store(self._store) as store:
            return document, load_tasks(store, document["run"])

    async def _command(self, name: str, *words: str) -> tuple[Any, str]:
        """Its JSON document, and what it said beside that."""
        command = [sys.executable, "-P", "-m", "kerneljudge", name, f"--store={self._store}"]
        async with self._turn:
            done = await anyio.run_process(
                [*command, "--json", *words], stdin=subprocess.DEVNULL, check=False
            )
        said = done.stderr.decode(errors="replace").strip()
        if not done.stdout.strip():
            raise ToolError(said)
        return json.loads(done.stdout), said

    def _checked(self, name: str) -> str:
        """A path below the starting folder, from which no link that is needed leads out."""
        path = (self._root / name).resolve()
        reached = {path}
        if path.is_relative_to(self._root) and path.exists():
            reached |= set(path.rglob("*")) if path.is_dir() else needed_files(path.parent, [path])
        if not all(each.resolve().is_relative_to(self._root) for each in reached):
            raise ToolError(f"{name} leads outside {self._root}, where this server was started.")
        return f"./{path.relative_to(self._root)}"


def _described(document: Any, records: list[TaskRecord], baseline: str = "PyTorch") -> str:
    parts = [f"Run {document['run']}."]
    for record in records:
        lines = [f"{record.title} ({record.dtype})", feedback(record, baseline=baseline)]
        parts.append("\n".join([*lines, *record.notes]))
    return "\n\n".join([*parts, *document["warnings"]])


def serve(confinement: Confinement, store: Path) -> None:
    """Answer on standard input and output until the client leaves."""
    server, tools = MCPServer("kerneljudge", version=__version__), Tools(confinement, store)
    for tool in (tools.judge_kernel, tools.compare_kernels, tools.reproduce_failure):
        server.add_tool(tool)
    server.run("stdio")
