"""`kerneljudge init`."""

import shlex
from importlib.resources import files
from pathlib import Path

from kerneljudge.cli.output import Exit
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.outputs import write_text


def init(
    folder: Path = Path("kernels"), /, *, ops: tuple[str, ...] = (), trace: tuple[Path, ...] = ()
) -> Exit:
    """Write a function problem to edit, or scaffold a kernel folder. Nothing is overwritten.

    Parameters
    ----------
    folder
        A file such as my_kernel.py, or a folder for operators' kernels.
    ops
        The operators, separated by commas: aten.mm.default. Default: all that have tests.
    trace
        Take the operators that this trace calls.
    """
    if folder.suffix.lower() == ".py":
        return _write_function_problem(folder, operators_chosen=bool(ops or trace))
    from kerneljudge.formats.aten.opinfo import samples
    from kerneljudge.formats.aten.scaffold import scaffold
    from kerneljudge.formats.aten.traces import read_traces
    from kerneljudge.numerics.calls import find_operator

    if ops and trace:
        raise InputError("--ops and --trace both choose the operators. Use one.")
    settings = Settings(ops=ops).resolved()
    names = settings.ops or (
        read_traces(list(trace)).lines
        if trace
        else samples(settings.dtype[0], settings.device).operators()
    )
    written, kept = scaffold(folder, [find_operator(name) for name in names])
    print(*written, *(f"{path} holds a kernel already" for path in kept), sep="\n")
    print(f"Fill them in, then run: kerneljudge run {folder}")
    return Exit.OK


def _write_function_problem(file: Path, operators_chosen: bool) -> Exit:
    if operators_chosen:
        raise InputError(f"--ops and --trace fill a folder of kernels, and {file} names a file.")
    template = files("kerneljudge.formats.function").joinpath("template.txt").read_text("utf-8")
    write_text(file, template)
    print(f"Wrote {file}. Put your kernel in it, and run: kerneljudge run {shlex.quote(str(file))}")
    return Exit.OK
