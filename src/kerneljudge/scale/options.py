"""What `scale` was asked to do. These are its flags, and they are stored with each run."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from kerneljudge.core.settings import Confinement, Settings, split_list
from kerneljudge.errors import InputError
from kerneljudge.stats.scaling import ScalingMode

MAX_RANKS = 4096


@dataclass(frozen=True, kw_only=True)
class ScaleOptions(Confinement):
    """How to scale."""

    kernel: Path | None = None
    """A file that defines `kernel`. Default: kernel.py in the problem's folder, if it is there."""
    ranks: tuple[str, ...] = ("1", "2")
    """The rank counts, separated by commas. 1 is always measured."""
    mode: ScalingMode = "strong"
    """strong keeps the problem's size; weak grows it with the ranks."""
    device: Literal["cpu", "cuda"] = "cpu"
    """cpu runs on gloo; cuda runs on NCCL, with one GPU a rank."""
    threads: int = 1
    """CPU threads for each rank."""
    seconds: float = 1.0
    """How long each curve is sampled at each rank count."""
    processes: int | None = None
    """How many fresh groups of ranks time the kernel. Default: 3 to 16, as for `run`."""
    timeout: float = Settings.timeout
    """Seconds that the kernel, or the reference, may take in all on one group of ranks."""
    seed: int | None = None
    """Replay the inputs of an earlier run. Default: a fresh seed, which is stored."""
    setup: str | None = None
    """Names the kernel's curve. Default: its file's name."""
    experiment: str = ""
    """Names the results, for `extract` and `plot` to select by."""

    def resolved(self) -> "ScaleOptions":
        """Checked, with the rank counts in order and a seed drawn."""
        common = self.settings.resolved()
        if not 0 <= self.seconds < math.inf:
            raise InputError("--seconds must be a number of seconds.")
        if self.seconds >= self.timeout:
            raise InputError("--timeout must be longer than --seconds.")
        return replace(self, ranks=tuple(map(str, self.counts)), seed=common.seed)

    def kernel_file(self, problem: Path) -> Path | None:
        beside = problem / "kernel.py"
        return self.kernel or (beside if beside.is_file() else None)

    @property
    def settings(self) -> Settings:
        own = ("device", "threads", "timeout", "seed", "processes")
        return Settings.sharing(self, **{name: getattr(self, name) for name in own})

    @property
    def counts(self) -> list[int]:
        words = split_list(self.ranks)
        for word in words or [""]:
            if not (word.isdecimal() and len(word) < 10 and 1 <= int(word) <= MAX_RANKS):
                raise InputError(f"--ranks takes counts from 1 to {MAX_RANKS}, not '{word}'.")
        return sorted({1, *map(int, words)})
