"""`kerneljudge trace`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit
from kerneljudge.core.settings import Settings, Sizes
from kerneljudge.errors import InputError
from kerneljudge.outputs import check_output, write_text

_SIZES = Sizes()


def trace(
    model: Path,
    /,
    *arguments: str,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    backward: bool = False,
    dtype: str = Settings.dtype[0],
    device: str = Settings.device,
    sizes: Annotated[Sizes, Parameter(name="*")] = _SIZES,
) -> Exit:
    """Record a model's operator calls, for `run --trace` and `init --trace`.

    Parameters
    ----------
    model
        A file that defines Model and get_inputs(), or else any script, which is run whole.
    arguments
        The script's own, after `--`.
    output
        The file to write. Default: standard output.
    backward
        Record the backward pass too.
    dtype
        Run the model in this type.
    device
        cpu, cuda or cuda:N.
    """
    from kerneljudge.formats.models.tracing import record

    if output:
        check_output(output, [model])
    if output and not output.absolute().parent.is_dir():
        raise InputError(f"{output.parent}: no such folder.")
    settings = Settings.sharing(sizes, dtype=(dtype,), device=device, backward=backward)
    with redirect_stdout(sys.stderr):
        recording = record(model, arguments, settings.resolved())
    for name, count in recording.skipped.items():
        print(f"warning: a trace cannot hold {count} calls of {name}.", file=sys.stderr)
    if output is None:
        print(recording.text(), end="")
        return Exit.OK
    write_text(output, recording.text(), [model])
    calls = sum(lines.total() for lines in recording.lines.values())
    print(f"{calls:,} calls of {len(recording.lines)} operators are in {output}.")
    return Exit.OK
