"""A command with which a solution compiles CUDA C++ itself, made to build for the executor."""

import os
import shlex
from pathlib import Path

from kerneljudge.runtimes.cuda import stand_ins
from kerneljudge.runtimes.cuda.toolkit import for_executor, nvcc, without_libraries


def for_emulation(words: list[str], folder: Path, target: str) -> list[str]:
    """`words` call nvcc, or link with its runtime. They run in `folder`."""
    program, *flags = words
    sources = [folder / flag for flag in flags if flag.endswith(".cu")]
    source = "\n".join(file.read_text(errors="replace") for file in sources if file.is_file())
    links = "-shared" in flags or "--shared" in flags
    runtime = [str(stand_ins.runtime_object(source))] if links else []
    if Path(program).name != "nvcc":
        return [program, *without_libraries(flags), *runtime]
    program = program if os.sep in program and Path(program).exists() else nvcc()
    if not links and "-c" not in flags:
        return [program, *flags]
    flags = [*for_executor(flags, target), *stand_ins.library_headers(source)]
    if links:
        flags += ["--cudart=none", "--cudadevrt=none", f"-Xlinker={runtime[0]}"]
    return [program, *flags]


def line_for_emulation(line: str, folder: Path, target: str) -> str | None:
    """The same for a shell's line. None if it is more than one plain command."""
    command = line.removesuffix("2>&1")
    if any(sign in command for sign in "|&;<>$`*\n"):
        return None
    return (
        shlex.join(for_emulation(shlex.split(command), folder, target)) + " " + line[len(command) :]
    )
