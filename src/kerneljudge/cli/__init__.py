"""The command line. A command parses its flags, calls one library function and prints."""

import io
import os
import sys
import traceback
from collections.abc import Sequence

from cyclopts import App, ArgumentCollection, CycloptsError, Parameter
from cyclopts.config import Dict

from kerneljudge import __version__
from kerneljudge.cli.flags import TYPED
from kerneljudge.cli.output import Exit, console
from kerneljudge.config import JUDGE_ENVIRONMENT, project_file, project_settings
from kerneljudge.errors import InputError, JudgeError

# Each is the function (or App) of its name in the module of its name, imported only when used.
COMMANDS = {
    "run": "Judge kernels: are they right, and are they faster?",
    "explain": "Replay one failure, shrink it and write a script.",
    "regrade": "Judge stored kernels again under today's rules.",
    "export": "Write a run as FlashInfer-Bench or SOL-ExecBench traces.",
    "init": "Write a function problem to edit, or a kernel folder.",
    "trace": "Record a model's operator calls.",
    "suites": "Show how many tests each operator has.",
    "bench": "Run parametrized, asv-style benchmarks.",
    "score": "Score a stored run, or results from elsewhere.",
    "extract": "Merge results into an observations table.",
    "compare": "Compare two series, kernel by kernel.",
    "plot": "Draw a figure for a paper.",
    "report": "Write a run or a study as one HTML or Markdown page.",
    "check-figures": "Check that a LaTeX paper places figures at scale 1.",
    "solve": "Have an LLM write kernels, and judge them.",
    "mcp": "Serve the judge to a coding agent.",
    "scale": "Judge a distributed kernel on several ranks.",
}
_USERS_OWN_CODE = frozenset({"bench", "trace"})  # which runs in their own environment


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error has it
    try:
        status = _run_command(argv)
        sys.stdout.flush()
    except BrokenPipeError:
        for stream in (1, 2):  # or Python would fail to flush them as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        return Exit.PIPE_CLOSED
    return status


def _run_command(argv: Sequence[str] | None) -> int:
    app = App(
        name="kerneljudge",
        help="Is this kernel right, and is it really faster?",
        version=__version__,
        config=[_note_typed, _apply_project_settings],
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        console=console(markup=True),
    )
    for order, (name, summary) in enumerate(COMMANDS.items()):
        module = name.replace("-", "_")
        app.command(f"kerneljudge.cli.{module}:{module}", name=name, help=summary, sort_key=order)
    words = sys.argv[1:] if argv is None else argv
    if not _USERS_OWN_CODE.intersection(words[:1]):
        os.environ.update(JUDGE_ENVIRONMENT | os.environ)
    try:
        return int(app(argv, exit_on_error=False) or Exit.OK)
    except CycloptsError:  # already printed
        return Exit.BAD_INPUT
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.BAD_INPUT
    except JudgeError as error:
        print(f"kerneljudge failed: {error}", file=sys.stderr)
        return Exit.JUDGE_FAILED
    except BrokenPipeError:
        raise
    except UnicodeEncodeError as error:  # a name that is not UTF-8 holds lone surrogates
        print(f"error: {error.object[:200]!a} is not UTF-8. Rename it.", file=sys.stderr)
        return Exit.BAD_INPUT
    except OSError as error:
        print(f"kerneljudge failed: {error}", file=sys.stderr)
        return Exit.JUDGE_FAILED
    except Exception:  # noqa: BLE001 - Python's own status, 1, would blame a kernel
        traceback.print_exc()
        return Exit.JUDGE_FAILED


def _note_typed(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    TYPED.set(frozenset(one.field_info.name for one in arguments if one.tokens))


def _apply_project_settings(
    app: App, commands: tuple[str, ...], arguments: ArgumentCollection
) -> None:
    """Fill unset flags from `[tool.kerneljudge]`: it holds run's settings and everyone's store."""
    settings = {
        key: value
        for key, value in project_settings().items()
        if not (key in COMMANDS and isinstance(value, dict))
    }
    if commands != ("run",):
        settings = {key: value for key, value in settings.items() if key == "store"}
    Dict(
        settings,
        source=f"{project_file()} [tool.kerneljudge]",
        allow_unknown=commands != ("run",),
    )(app, (), arguments)
