"""From a candidate and settings to the list of tasks, by the format that recognises them."""

from dataclasses import replace
from pathlib import Path

from kerneljudge.core.devices import check_device
from kerneljudge.core.problem import Plan
from kerneljudge.core.registry import formats
from kerneljudge.core.runtime import builtins, find_runtime, is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.judge.executors.pool import Pool
from kerneljudge.judge.speed.against import against
from kerneljudge.process import watch
from kerneljudge.process.reads import dependencies, recording
from kerneljudge.roofline.limits import read_limits

_PLAN = f"{__name__}:_plan_without"


def make_plan(candidate: str, settings: Settings) -> Plan:
    settings = settings.resolved()
    on_cluster = settings.cluster and settings.device.startswith("cuda")
    planning = replace(settings, device="cpu") if on_cluster else settings  # we may have no GPU
    check_device(planning.device)
    if not is_builtin(candidate) and not Path(candidate).exists():
        known, hint = ", ".join(builtins()), suggestion(candidate, builtins())
        raise InputError(f"{candidate}: no such file or folder, nor one of {known}.{hint}")
    if settings.limits:
        read_limits(settings.limits)
    if is_builtin(candidate):
        find_runtime(candidate).check(planning)
    chosen = next(one for one in formats() if one.recognises(candidate, planning))
    plan = chosen.plan(candidate, planning)
    plan = replace(plan, settings=replace(plan.settings, device=settings.device))
    if settings.against:
        return against(plan, make_plan(settings.against, replace(settings, against=None)))
    return plan


def plan_apart(candidate: str, settings: Settings) -> tuple[Plan, str]:
    """`make_plan` in a process of its own, since it runs the problems' code. Also `dependencies`.

    A problem that ends that process is refused, and the plan is made again without its code.
    """
    refused: dict[str, str] = {}
    with Pool([None], None, fork=True) as pool:
        while True:
            try:
                made: tuple[Plan, str] = pool.call(_PLAN, candidate, settings, refused)
                return made
            except watch.ProblemEnded as ended:
                if ended.problem is None or ended.problem in refused:
                    raise
                refused[ended.problem] = str(ended)


def _plan_without(candidate: str, settings: Settings, refused: dict[str, str]) -> tuple[Plan, str]:
    watch.refuse(refused)
    with recording() as reads:
        plan = make_plan(candidate, settings)
    return plan, dependencies(plan.tasks, [*reads.by_problems, *map(str, settings.allow_read)])
