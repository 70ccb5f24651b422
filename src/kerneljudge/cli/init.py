"""`kerneljudge init`."""

from pathlib import Path

from kerneljudge.cli.output import Exit
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError


def init(
    folder: Path = Path("kernels"), /, *, ops: tuple[str, ...] = (), trace: tuple[Path, ...] = ()
) -> Exit:
    """Scaffold a kernel folder. Kernels that exist are left alone.

    Parameters
    ----------
    folder
        Where to put them.
    ops
        The operators, separated by commas: aten.mm.default. Default: all that have tests.
    trace
        Take the operators that this trace calls.
    """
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
