"""kerneljudge plot"""

from typing import Annotated

from cyclopts import App, Parameter

from kerneljudge.report.figures import (
    efficacy,
    fast_p,
    kernel_runs,
    kernel_speedups,
    leaderboard,
    roofline,
    scaling,
)

plot = App(name="plot", help="Draw a figure for a paper.")
_FLAGS = Parameter(name="*")


@plot.command(name="leaderboard")
def _leaderboard(options: Annotated[leaderboard.Options, _FLAGS] = leaderboard.Options()) -> None:  # noqa: B008
    """Each setup's solve rate, fast_p, speedup and cost, with intervals, best first."""
    print(leaderboard.plot(options))


@plot.command(name="fast-p")
def _fast_p(options: Annotated[fast_p.Options, _FLAGS] = fast_p.Options()) -> None:  # noqa: B008
    """The share of kernels that are correct and faster than p, against p."""
    print(fast_p.plot(options))


@plot.command(name="efficacy")
def _efficacy(options: Annotated[efficacy.Options, _FLAGS] = efficacy.Options()) -> None:  # noqa: B008
    """What treatments change, against their controls: speedup, solved rate and tokens."""
    print(efficacy.plot(options))


@plot.command(name="kernel-speedups")
def _kernel_speedups(
    options: Annotated[kernel_speedups.Options, _FLAGS] = kernel_speedups.Options(),  # noqa: B008
) -> None:
    """Every kernel's speedup, a row for each setup and compiler, with tokens below."""
    print(kernel_speedups.plot(options))


@plot.command(name="kernel-runs")
def _kernel_runs(options: Annotated[kernel_runs.Options, _FLAGS] = kernel_runs.Options()) -> None:  # noqa: B008
    """Every run of a planned repeat, per kernel and model."""
    print(kernel_runs.plot(options))


@plot.command(name="roofline")
def _roofline(options: Annotated[roofline.Options, _FLAGS] = roofline.Options()) -> None:  # noqa: B008
    """A run's timed cases under the machine's limits: FLOP/s against operations a byte."""
    print(roofline.plot(options))


@plot.command(name="scaling")
def _scaling(options: Annotated[scaling.Options, _FLAGS] = scaling.Options()) -> None:  # noqa: B008
    """Efficiency or speedup against the number of ranks."""
    print(scaling.plot(options))
