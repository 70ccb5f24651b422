"""`kerneljudge solve`."""

import importlib.util
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kerneljudge.api.judge.judges import Judges
from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.cli.run import Output
from kerneljudge.core.settings import Confinement
from kerneljudge.errors import InputError, missing_extra
from kerneljudge.process.server import Launch
from kerneljudge.report.solve import progress_line, solve_display
from kerneljudge.solve.options import Access, Design
from kerneljudge.solve.study import Study, make_study
from kerneljudge.solve.study_file import read_study
from kerneljudge.solve.summary import EpisodeSummary, Stop, Summary

_FLAGS = Parameter(name="*")
_ACCESS, _OUTPUT = Access(), Output()


def solve(
    study_file: Path | None = None,
    /,
    *,
    design: Annotated[Design | None, _FLAGS] = None,
    access: Annotated[Access, _FLAGS] = _ACCESS,
    no_sandbox: bool = False,
    allow_read: tuple[Path, ...] = (),
    out: Path | None = None,
    output: Annotated[Output, _FLAGS] = _OUTPUT,
) -> Exit:
    """Have an LLM write kernels, and judge them.

    Parameters
    ----------
    study_file
        A TOML file that declares the experiment, in place of the flags that do.
    no_sandbox
        Run generated code with all your rights.
    allow_read
        A file or folder that generated code may read.
    out
        Where kernels and transcripts go. Default: a folder named after the store, beside it.
    """
    study = _study(study_file, design, access)
    if not importlib.util.find_spec("openai"):
        raise missing_extra("solve", "agent")
    out = out or output.store.with_name(f"{output.store.stem}-episodes")
    try:
        out.mkdir(parents=True, exist_ok=True)  # before anything is paid for
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}.") from None
    hidden = [output.store, out, *filter(None, [study_file])]
    launch = Launch.of(Confinement(no_sandbox=no_sandbox, allow_read=allow_read), hidden)
    with Judges([None] * access.jobs, launch, study.key_variables) as pool:
        from kerneljudge.solve import solving  # slow to import, so the judges start first

        summary = solving.solve(study, pool, output.store, out, _show_progress)
    console(stderr=output.json).print(solve_display(summary, output.store, out))
    if output.json:
        print_json(summary)
    status = exit_status(summary)
    return Exit.OK if output.exit_zero and status == Exit.KERNEL_FAILED else status


def exit_status(summary: Summary) -> Exit:
    if Stop.REFUSED in summary.stopped:
        return Exit.BAD_INPUT
    if summary.stopped.keys() & {Stop.SERVER, Stop.JUDGE}:
        return Exit.JUDGE_FAILED
    if not any(episode.attempts for episode in summary.episodes):
        return Exit.BAD_INPUT
    return Exit.OK if all(episode.solved for episode in summary.episodes) else Exit.KERNEL_FAILED


def _study(file: Path | None, design: Design | None, access: Access) -> Study:
    if file is None:
        return make_study(design or Design(), access)
    if design is not None:
        raise InputError(
            f"{file} declares the experiment, so flags such as --ops, --model and --attempts "
            "belong in it."
        )
    return read_study(file, access)


def _show_progress(episode: EpisodeSummary, over: int, total: int) -> None:
    print(progress_line(episode, over, total), file=sys.stderr, flush=True)
