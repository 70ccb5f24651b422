"""kerneljudge check-figures"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.report import placement


def check_figures(
    options: Annotated[placement.Options, Parameter(name="*")], *, json: bool = False
) -> Exit:
    """Check that a LaTeX paper places each figure at scale 1, within 1%.

    Parameters
    ----------
    json
        Write the placements to standard output as JSON.
    """
    found = placement.check_figures(options)
    out = console(stderr=json)
    for one in found:
        out.print(one.sentence, soft_wrap=True)
    out.print(f"At scale 1: {sum(one.ok for one in found)} of {len(found)}.")
    if json:
        print_json({"figures": found})
    if any(one.problem for one in found):
        return Exit.BAD_INPUT
    return Exit.OK if all(one.ok for one in found) else Exit.KERNEL_FAILED
