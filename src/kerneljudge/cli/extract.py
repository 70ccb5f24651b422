"""kerneljudge extract"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, print_json
from kerneljudge.cli.tables import check_format, print_tables
from kerneljudge.report.studies import extract_table
from kerneljudge.report.tables import TableFormat
from kerneljudge.study import extract as library


def extract(
    options: Annotated[library.Options, Parameter(name="*")],
    *,
    format: TableFormat = TableFormat.TEXT,
    json: bool = False,
) -> Exit:
    """Merge results into an observations table.

    Parameters
    ----------
    format
        Print the table for a terminal, as Markdown or as LaTeX.
    json
        Write the summary to standard output as JSON.
    """
    check_format(format, json=json)
    summary = library.extract(options)
    print_tables([extract_table(summary)], format, json=json)
    if json:
        print_json(summary)
    return Exit.OK
