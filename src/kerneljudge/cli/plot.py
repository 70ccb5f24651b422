"""kerneljudge plot"""

from types import ModuleType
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


def _add(name: str, figure: ModuleType) -> None:
    """Make a command of a figure's `Options` and `plot`."""
    defaults = figure.Options()

    def command(options: object = defaults) -> None:
        print(figure.plot(options))

    command.__annotations__["options"] = Annotated[figure.Options, Parameter(name="*")]
    plot.command(command, name=name, help=figure.Options.__doc__.partition("\n")[0])


_add("leaderboard", leaderboard)
_add("fast-p", fast_p)
_add("efficacy", efficacy)
_add("kernel-speedups", kernel_speedups)
_add("kernel-runs", kernel_runs)
_add("roofline", roofline)
_add("scaling", scaling)
