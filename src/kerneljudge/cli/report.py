"""kerneljudge report"""

from typing import Annotated

from cyclopts import Parameter

from kerneljudge.report.document import write

_DEFAULTS = write.Options()


def report(*, options: Annotated[write.Options, Parameter(name="*")] = _DEFAULTS) -> None:
    """Write a run as one HTML page that works offline, or as Markdown for a pull request."""
    print(write.report(options))
