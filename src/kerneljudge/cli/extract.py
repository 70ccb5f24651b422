"""kerneljudge extract"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.tables import AS_TEXT, PrintingFlags
from kerneljudge.report.studies import extract_table
from kerneljudge.study import extract as library


def extract(
    options: Annotated[library.Options, Parameter(name="*")], *, printing: PrintingFlags = AS_TEXT
) -> None:
    """Merge results into an observations table."""
    summary = library.extract(options)
    printing.show([extract_table(summary)], summary)
