"""`kerneljudge regrade`."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from kerneljudge.cli.run import OUTPUT, Output, judge_and_show
from kerneljudge.judge.resume import Changes, find_regradable, regraded_settings, regraded_tasks
from kerneljudge.store.database import open_store

if TYPE_CHECKING:
    from kerneljudge.judge.plan import Plan

_CHANGES = Changes()


def regrade(
    run: int | None = None,
    *,
    changes: Annotated[Changes, Parameter(name="*")] = _CHANGES,
    output: Annotated[Output, Parameter(name="*")] = OUTPUT,
) -> int:
    """Judge stored kernels again under today's rules. The earlier run stays as it is.

    Parameters
    ----------
    run
        The number of a run of `run` or `solve`. Default: the latest of `run`.
    """
    with open_store(output.store) as store:
        earlier = find_regradable(store, run)
        tasks = regraded_tasks(store, earlier, changes)
    settings = regraded_settings(earlier, changes)

    def prepare() -> "tuple[Plan, None]":
        from kerneljudge.judge.plan import Plan, check_device

        if settings.cluster is None:
            check_device(settings.device)
        return Plan(earlier.settings["candidate"], settings, tasks), None

    return judge_and_show(prepare, settings, output, regrade_of=earlier.id)
