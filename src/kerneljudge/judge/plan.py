"""From a candidate and settings to the list of tasks, by the format that recognises them."""

from dataclasses import replace
from pathlib import Path

from kerneljudge.core.devices import check_device
from kerneljudge.core.problem import Plan
from kerneljudge.core.registry import builtins, find_runtime, formats, is_builtin
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.roofline.limits import read_limits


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
    return replace(plan, settings=replace(plan.settings, device=settings.device))
