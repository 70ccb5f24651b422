"""`kerneljudge scale`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.cli.run import Output
from kerneljudge.core.records import Verdict
from kerneljudge.process.server import Launch
from kerneljudge.report.scale import progress_line, scale_display, scale_document
from kerneljudge.scale.options import ScaleOptions
from kerneljudge.scale.server import start_rank_server
from kerneljudge.store.database import open_store
from kerneljudge.store.scaling import Curves, Point

_OPTIONS, _OUTPUT = ScaleOptions(), Output()


def scale(
    problem: Path,
    /,
    *,
    options: Annotated[ScaleOptions, Parameter(name="*")] = _OPTIONS,
    output: Annotated[Output, Parameter(name="*")] = _OUTPUT,
) -> Exit:
    """Judge a distributed kernel on several ranks.

    Parameters
    ----------
    problem
        A distributed problem's file, or a folder that holds problem.py.
    """
    options = options.resolved()
    launch = Launch.of(options, [output.store], trusted=options.kernel_file(problem) is None)
    # Started first, so that its import of PyTorch runs beside ours.
    with start_rank_server(launch) as server, redirect_stdout(sys.stderr):
        from kerneljudge.scale.curves import run_scale
        from kerneljudge.scale.plan import ScalePlan
        from kerneljudge.scale.sites import is_relay, open_site, relay

        if is_relay():
            relay(server)
            return Exit.OK
        with open_site(server) as site:
            plan = ScalePlan(problem, options)
            with open_store(output.store, create=True) as store:
                curves = run_scale(store, plan, site, _show_progress)
    console(stderr=output.json).print(scale_display(curves, output.store))
    if output.json:
        print_json(scale_document(curves))
    status = exit_status(curves)
    return Exit.OK if output.exit_zero and status == Exit.KERNEL_FAILED else status


def exit_status(curves: Curves) -> Exit:
    """Choose the status. A failing reference is bad input, unless it is all that was judged."""
    harmless = {Verdict.PASS, Verdict.UNTESTED}
    references = {point.reference.verdict for point in curves.points}
    judged = {(point.kernel or point.reference).verdict for point in curves.points}
    if judged - harmless:
        return Exit.KERNEL_FAILED
    return Exit.BAD_INPUT if references - harmless or Verdict.PASS not in judged else Exit.OK


def _show_progress(point: Point) -> None:
    print(progress_line(point), file=sys.stderr, flush=True)
