"""`kerneljudge trace`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError


def trace(
    model: Path,
    /,
    *arguments: str,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    backward: bool = False,
    dtype: str = Settings.dtype[0],
    device: str = Settings.device,
    set: tuple[str, ...] = (),
    shrink: bool = False,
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
    set
        Replace one of the file's sizes: batch_size=4.
    shrink
        Scale its sizes down until it is small.
    """
    from kerneljudge.formats.models.tracing import record

    if output and (output.resolve() == model.resolve() or output.suffix == ".py"):
        raise InputError(f"--output {output} would overwrite source code.")
    if output and not output.absolute().parent.is_dir():
        raise InputError(f"{output.parent}: no such folder.")
    settings = Settings(dtype=(dtype,), device=device, backward=backward, set=set, shrink=shrink)
    with redirect_stdout(sys.stderr):
        recording = record(model, arguments, settings.resolved())
    for name, count in recording.skipped.items():
        print(f"warning: a trace cannot hold {count} calls of {name}.", file=sys.stderr)
    if output is None:
        print(recording.text(), end="")
        return Exit.OK
    try:
        output.write_text(recording.text(), encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}.") from None
    calls = sum(lines.total() for lines in recording.calls.values())
    print(f"{calls:,} calls of {len(recording.calls)} operators are in {output}.")
    return Exit.OK
