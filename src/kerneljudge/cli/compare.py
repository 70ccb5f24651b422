"""kerneljudge compare"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.report.studies import comparison_table
from kerneljudge.study import compare as library


def compare(
    *, options: Annotated[library.Options, Parameter(name="*")], json: bool = False
) -> Exit:
    """Compare two series, kernel by kernel.

    Parameters
    ----------
    json
        Write the comparisons to standard output as JSON.
    """
    comparisons = library.compare(options)
    console(stderr=json).print(comparison_table(comparisons))
    if json:
        print_json({"pairs": comparisons})
    return Exit.OK
