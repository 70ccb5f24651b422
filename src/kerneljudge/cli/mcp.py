"""`kerneljudge mcp`."""

import importlib.util
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kerneljudge.config import DEFAULT_STORE
from kerneljudge.core.settings import Confinement
from kerneljudge.errors import missing_extra

_CONFINEMENT = Confinement()


def mcp(
    *,
    confinement: Annotated[Confinement, Parameter(name="*")] = _CONFINEMENT,
    store: Path = DEFAULT_STORE,
) -> None:
    """Serve the judge to a coding agent, on standard input and output.

    Parameters
    ----------
    store
        The SQLite file that keeps every run.
    """
    if not importlib.util.find_spec("mcp"):
        raise missing_extra("kerneljudge mcp", "mcp")
    from kerneljudge.api.agent_tools import serve

    serve(confinement, store)
