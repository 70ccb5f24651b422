"""kerneljudge compare"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.tables import AS_TEXT, PrintingFlags
from kerneljudge.report.studies import comparison_table
from kerneljudge.study import compare as library


def compare(
    *, options: Annotated[library.Options, Parameter(name="*")], printing: PrintingFlags = AS_TEXT
) -> None:
    """Compare two series, kernel by kernel."""
    comparisons = library.compare(options)
    printing.show([comparison_table(comparisons)], {"pairs": comparisons})
