"""`kerneljudge suites`."""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, console, print_json, with_progress
from kerneljudge.core.settings import Settings, Suites
from kerneljudge.errors import InputError
from kerneljudge.report.suites import suites_display

_SUITES = Suites()


def suites(
    *,
    chosen: Annotated[Suites, Parameter(name="*")] = _SUITES,
    dtype: str = Settings.dtype[0],
    device: str = Settings.device,
    json: bool = False,
) -> Exit:
    """Show how many tests each operator has, and name the thinly tested.

    Parameters
    ----------
    dtype
        The type that the tests are for.
    device
        cpu, cuda or cuda:N.
    json
        Print one JSON document, with every operator's count.
    """
    from kerneljudge.formats.aten.census import take_census

    settings = Settings.sharing(chosen, dtype=(dtype,), device=device, seed=0)
    if len(settings.resolved().dtype) > 1:
        raise InputError("--dtype takes one type here.")
    censuses = take_census(settings.resolved(), with_progress)
    if json:
        print_json({"suites": censuses})
    else:
        console().print(suites_display(censuses))
    return Exit.OK
