"""Autotuning without a clock: the run says which configuration to take."""

from contextlib import suppress
from typing import Any

from kerneljudge.runtimes.runs import Refusal, Run
from kerneljudge.runtimes.triton.builds import MISFITS

_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def launch_tuned(tuner: Any, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In place of `Autotuner.run`.

    On a GPU, the first call with each key launches the kernel many times, to tune it, and later
    calls launch it once. Configuration 0 is run as a first call, and the others as later ones.
    """
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    offered = _offered(tuner, kwargs)
    groups = _by_ir(tuner, offered)
    run.configurations = max(run.configurations, len(groups))
    tuning = run.configuration == 0 and len(offered) > 1
    first = run.configuration % len(groups)
    *others, last = (config for group in groups[first:] + groups[:first] for config in group)
    for config in others:
        with suppress(Refusal, *MISFITS):  # the autotuner passes over such a configuration too
            return _launch(tuner, config, run, args, kwargs, tuning)
    return _launch(tuner, last, run, args, kwargs, tuning)


def _offered(tuner: Any, kwargs: dict[str, Any]) -> list[Any]:
    """A performance model prunes by the GPU, so only `early_config_prune` is heeded."""
    if len(tuner.configs) > 1 and tuner.early_config_prune:
        configs = list(tuner.early_config_prune(tuner.configs, tuner.nargs, **kwargs))
        if not configs:
            raise ValueError("early_config_prune left no autotune configuration")
        return configs
    return list(tuner.configs)


def _by_ir(tuner: Any, configs: list[Any]) -> list[list[Any]]:
    """Those that differ only in launch options, which the kernel cannot see, have one IR."""
    seen = {*tuner.arg_names, *tuner.base_fn.__code__.co_names}
    groups: dict[str, list[Any]] = {}
    for config in configs:
        options = [getattr(config, name) for name in _LAUNCH_OPTIONS if name in seen]
        groups.setdefault(repr((config.kwargs, options, config.pre_hook)), []).append(config)
    return list(groups.values())


def _launch(
    tuner: Any, config: Any, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any], tuning: bool
) -> Any:
    name, chosen = tuner.base_fn.__name__, config.all_kwargs()
    named = {**tuner.nargs, **kwargs, **chosen}
    tuner.best_config = config
    if len(tuner.configs) > 1:
        shown = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
        run.chosen[name] = ", ".join(f"{key}={value}" for key, value in shown.items())

    def once() -> Any:
        if config.pre_hook:
            config.pre_hook(named)
        return tuner.fn.run(*args, **kwargs, **chosen)

    if not tuning:
        return once()
    tuner.pre_hook(named)
    compiled = once()
    hooked = tuner.user_defined_pre_hook or tuner.user_defined_post_hook
    protected = [named.get(key) for key in (*tuner.reset_to_zero, *tuner.restore_value)]
    if not (run.updated or protected or hooked):
        return compiled  # a second launch would change nothing
    saved = {tensor.untyped_storage().data_ptr() for tensor in protected if tensor is not None}
    if run.updated - saved and not (hooked or config.pre_hook):
        run.tuned_in_place.add(name)
    tuner.post_hook(named, exception=None)
    tuner.pre_hook(named, reset_only=True)
    return once()
