"""kerneljudge compare"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, print_json
from kerneljudge.cli.tables import check_format, print_tables
from kerneljudge.report.studies import comparison_table
from kerneljudge.report.tables import TableFormat
from kerneljudge.study import compare as library


def compare(
    *,
    options: Annotated[library.Options, Parameter(name="*")],
    format: TableFormat = TableFormat.TEXT,
    json: bool = False,
) -> Exit:
    """Compare two series, kernel by kernel.

    Parameters
    ----------
    format
        Print the table for a terminal, as Markdown or as LaTeX.
    json
        Write the comparisons to standard output as JSON.
    """
    check_format(format, json=json)
    comparisons = library.compare(options)
    print_tables([comparison_table(comparisons)], format, json=json)
    if json:
        print_json({"pairs": comparisons})
    return Exit.OK
