"""kerneljudge extract"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.report.studies import extract_summary
from kerneljudge.study import extract as library


def extract(
    options: Annotated[library.Options, Parameter(name="*")], *, json: bool = False
) -> Exit:
    """Merge results into an observations table.

    Parameters
    ----------
    json
        Write the summary to standard output as JSON.
    """
    summary = library.extract(options)
    console(stderr=json).print(extract_summary(summary))
    if json:
        print_json(summary)
    return Exit.OK
