"""`kerneljudge regrade`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from kerneljudge.cli.flags import TYPED
from kerneljudge.cli.run import OUTPUT, Output, judge_and_show
from kerneljudge.judge.runs.resume import (
    Changes,
    find_regradable,
    given_names,
    refuse_ignored,
    regraded_settings,
    regraded_tasks,
)
from kerneljudge.store.database import open_store

if TYPE_CHECKING:
    from kerneljudge.judge.runs.running import Prepared

_CHANGES = Changes()


def regrade(
    run: int | None = None,
    *,
    changes: Annotated[Changes, Parameter(name="*", show_default=False)] = _CHANGES,
    timing: bool = False,
    no_allow_delegation: bool = False,
    output: Annotated[Output, Parameter(name="*")] = OUTPUT,
) -> int:
    """Judge stored kernels again under today's rules. The earlier run stays as it is.

    Parameters
    ----------
    run
        The number of a run of `run` or `solve`. Default: the latest of `run`.
    timing
        Time the kernels, though the earlier run did not.
    no_allow_delegation
        Call delegation a foul, though the earlier run allowed it.
    """
    with open_store(output.store) as store:
        earlier = find_regradable(store, run)
        tasks = regraded_tasks(store, earlier, changes)
    given = given_names(changes, TYPED.get())
    settings = regraded_settings(earlier, changes, given)
    if timing:
        settings = replace(settings, no_timing=False)
    if no_allow_delegation:
        settings = replace(settings, allow_delegation=False)

    def prepare() -> "Prepared":
        from kerneljudge.core.devices import check_device
        from kerneljudge.core.problem import Plan
        from kerneljudge.judge.runs.running import Prepared

        refuse_ignored(tasks, given)
        if settings.cluster is None:
            check_device(settings.device)
        plan = Plan(earlier.settings["candidate"], settings, tasks)
        return Prepared(plan, facts={"regrade_of": earlier.id})

    return judge_and_show(prepare, settings, output)
