"""The table of episodes that `solve` prints."""

import re
from pathlib import Path

from rich.console import Console

from kerneljudge.report.solve import solve_display
from kerneljudge.solve.summary import Counts, EpisodeSummary, Summary


def solved(kernel, slot):
    return EpisodeSummary(
        kernel=kernel,
        solved=True,
        attempts=1,
        tokens=Counts(),
        status="solved",
        setup="model",
        condition="plain",
        slot=slot,
        verdicts=["pass"],
        answer=1,
        speedup=None,
        reason=None,
        folder=None,
        tokens_by_reply=[],
    )


def test_kernels_are_listed_in_counting_order():
    episodes = [solved("10_matmul", 1), solved("2_relu", 2), solved("2_relu", 1)]
    console = Console(width=100)
    with console.capture() as printed:
        console.print(solve_display(Summary(1, "e", episodes, 0, 0, {}), Path("s.db"), Path("out")))
    rows = re.findall(r"(\w+) +(\d) +solved", printed.get())
    assert rows == [("2_relu", "1"), ("2_relu", "2"), ("10_matmul", "1")]
