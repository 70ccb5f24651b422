"""kerneljudge report"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.report.document import write

_DEFAULTS = write.Options()


def report(*, options: Annotated[write.Options, Parameter(name="*")] = _DEFAULTS) -> None:
    """Write a run or observations as one HTML page that works offline, as Markdown or as LaTeX."""
    print(write.report(options))
