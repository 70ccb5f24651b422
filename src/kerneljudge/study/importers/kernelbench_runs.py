"""Finding KernelBench's run folders, and what lies in and around each."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from kerneljudge.config import read_text
from kerneljudge.errors import InputError
from kerneljudge.study.importers.kernelbench_results import RESULTS

_CONFIG = "generation_config.yaml"
_LEVEL_IN_NAME = re.compile(r"(?:^|[-_. ])(?:level|lvl|l)[-_ ]?(\d+)(?=$|[-_. ])", re.IGNORECASE)


@dataclass(frozen=True)
class RunFolder:
    """One level of one setup: KernelBench writes a folder for each."""

    results: Path
    setup: str
    level: int
    model: str


def results_under(folder: Path) -> tuple[list[Path], list[str]]:
    """The result files at or below a folder, and the names of its folders that have none."""
    if (folder / RESULTS).is_file():
        return [folder / RESULTS], []
    found = sorted(folder.rglob(RESULTS))
    used = {file.relative_to(folder).parts[0] for file in found}
    inner = sorted(path.name for path in folder.iterdir() if path.is_dir())
    return found, [name for name in inner if name not in used and not name.startswith(".")]


def run_folder(results: Path, name: str, level: int | None) -> RunFolder:
    """Describe a result file's folder. `level` counts only where the folder shows none."""
    folder = results.resolve().parent
    config = _config(folder / _CONFIG)
    return RunFolder(
        results,
        setup=name or folder.name,
        level=_level(results, config.get("level", ""), level),
        model="" if name else config.get("model_name", ""),  # figures show a model before a name
    )


def with_levels_joined(runs: list[RunFolder]) -> list[RunFolder]:
    """Name `gpt_l1` and `gpt_l2` both `gpt`, unless two folders would then hold one level."""
    joined = [replace(run, setup=_without_level(run)) for run in runs]
    uses = Counter((run.setup, run.level) for run in joined)
    return [
        new if uses[new.setup, new.level] == 1 else old
        for old, new in zip(runs, joined, strict=True)
    ]


def problems_near(results: Path) -> Path | None:
    """The problems of the checkout that a run lies in: `KernelBench`, beside `runs`."""
    folders = (above / "KernelBench" for above in results.resolve().parents[1:4])
    return next((folder for folder in folders if any(folder.glob("level[0-9]*/*.py"))), None)


def _without_level(run: RunFolder) -> str:
    folder = run.results.resolve().parent
    for match in _LEVEL_IN_NAME.finditer(folder.name):
        if int(match[1]) == run.level:
            rest = folder.name[: match.start()] + folder.name[match.end() :]
            return rest.strip("-_. ") or folder.parent.name
    return folder.name


def _level(results: Path, configured: str, given: int | None) -> int:
    folder = results.resolve().parent
    kernels = (re.match(r"level_(\d+)_", file.name) for file in folder.glob("level_*_kernel.py"))
    shown = {int(match[1]) for match in kernels if match}
    if len(shown) > 1:
        # The file is keyed by problem number alone, so one level's results hide another's.
        if given in shown and given is not None:
            return given
        levels = " and ".join(map(str, sorted(shown)))
        raise InputError(f"{results}: kernels of levels {levels} lie beside it. Give --level.")
    if shown:
        return shown.pop()
    if configured.isdecimal():
        return int(configured)
    # `l4` and `l40` also name GPUs, so only the whole word counts.
    if named := re.search(r"level[-_ ]?(\d+)", folder.name, re.IGNORECASE):
        return int(named[1])
    if given is None:
        raise InputError(f"{results}: the kernels beside it do not show its level. Give --level.")
    return given


def _config(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    try:  # this loader builds only text, whatever Python tags the file has
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not YAML: {' '.join(str(error).split())}.") from None
    items = content.items() if isinstance(content, dict) else ()
    return {key: value for key, value in items if isinstance(value, str) and value != "None"}
