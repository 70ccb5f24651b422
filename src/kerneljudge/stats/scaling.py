"""How well a kernel uses its ranks."""

from typing import Literal

ScalingMode = Literal["strong", "weak"]


def efficiency(
    single: float,
    ranked: float,
    ranks: int,
    mode: ScalingMode = "strong",
    work_ratio: float | None = None,
) -> float:
    """Strong: T1 / (P TP). Weak: r T1 / (P TP), where the work grew r times (P if not given)."""
    work = 1.0 if mode == "strong" else ranks if work_ratio is None else work_ratio
    return work * single / (ranks * ranked)
