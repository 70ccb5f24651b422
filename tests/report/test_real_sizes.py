"""The leaderboard, the fast_p curve and their report, and the other figures at real sizes."""

import shlex
from itertools import combinations
from pathlib import Path

import pytest
from matplotlib.colors import to_hex
from report.drawn import collisions, drawn, having, heights, key, words
from study.builders import answer, canon, read, scaled, setup_rows, write

from kerneljudge.report.figures import (
    efficacy,
    fast_p,
    kernel_runs,
    kernel_speedups,
    leaderboard,
    palette,
    scales,
    scaling,
)
from kerneljudge.report.figures.page import Width
from kerneljudge.report.figures.registry import Registry

pytestmark = pytest.mark.slow

ROWS = setup_rows("a", [20, 5, 5, 10, None, 2.5], [100] * 6) + setup_rows("b", [1, None], [9, 11])


@pytest.fixture
def draw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda module, rows, **options: drawn(
        module, observations=(write(Path("o.csv"), rows),), **options
    )


def problems(setup, count):
    """Two levels, in which every other problem failed and the first has no result."""
    names = [f"level{level}/{n}_A_long_name" for level in (1, 2) for n in range(1, count // 2 + 1)]
    rows = [answer(setup, name, 5 if n % 2 else None) for n, name in enumerate(names)]
    return [rows[0] | {"status": "missing"}, *rows[1:]]


@pytest.mark.parametrize("width", [Width.ICLR, Width.ACM_COLUMN])
def test_the_leaderboard_draws_and_prints_its_table(draw, width):
    drawing = draw(leaderboard, ROWS, width=width)
    figure = drawing.figure
    values = {
        axes.get_gid(): [m.get_xdata()[0] for m in having(axes, "mark")] for axes in figure.axes
    }
    assert values == {
        "solved": pytest.approx([5 / 6, 1 / 6]),
        "fast": pytest.approx([3 / 6, 1 / 6]),
        "speedup": pytest.approx([8 ** (1 / 5), 10]),
        "tokens": pytest.approx([100, 10]),
    }
    assert having(figure, "speedup")[0].get_xscale() == "log"
    assert {"83.3%", "1.5x"} <= set(words(figure)) and not collisions(figure)
    assert "Clopper-Pearson Interval, n = 6 Kernels" in key(figure) and "Up to 4" in key(figure)
    assert drawing.printed.rows[0][:4] == ("A", "6", "5", "83.3% [35.9, 99.6]")


def test_the_curve_falls_at_each_speedup(draw):
    drawing = draw(fast_p, ROWS, top=1)
    (line,) = having(drawing.figure, "curve")
    assert list(line.get_xdata()) == [0.5, 1, 2, 4]
    assert list(line.get_ydata() * 6) == pytest.approx([4, 3, 1, 0])
    assert line.get_drawstyle() == "steps-post" and having(drawing.figure, "band")
    assert "1 Best at 1x, of 2" in key(drawing.figure) and not collisions(drawing.figure)
    assert set(drawing.tables[""]["setup"]) == {"x-a-cuda", "x-b-cuda"}


def test_one_report_writes_both_figures_and_keeps_text_as_text(command):
    hostile = "<script>alert(1)</script>"
    write(Path("o.csv"), [*ROWS, answer(hostile, hostile, None, note=hostile)])
    assert command("report --observations o.csv --figures f").status == 0
    page = Path("report.html").read_text("utf-8")
    assert page.count("data:image/svg+xml") == 2 and page.count("<script>") == 1
    assert all(f"<h3>{policy}</h3>" in page for policy in ("strict", "backendbench", "kernelbench"))
    assert r"\toprule" in Path("f/leaderboard-table.tex").read_text()
    assert "| fast_1 |" in Path("f/fast-p-table.md").read_text()
    assert read(Path("f/leaderboard.csv"))[0]["solved"] == "5"
    line = shlex.split(Path("f/fast-p.command.txt").read_text())
    assert line == ["kerneljudge", "plot", "fast-p", "o.csv", "--out", "f/fast-p"]


def test_any_figures_table_can_be_typeset(command):
    write(Path("o.csv"), setup_rows("m", [3]))
    command("plot kernel-speedups o.csv --out f --table t.md")
    assert "| k0 | solved | 3.33 |" in Path("t.md").read_text() and Path("f.csv").exists()


def test_failures_that_would_merge_leave_the_line_at_1x(draw):
    figure = draw(kernel_speedups, problems("s", 250)).figure
    (ticks,) = having(figure, "failed")
    assert len(ticks.get_segments()) == 124 and ticks.axes.get_gid() == "failures"
    assert not having(figure, "cross") and "Cross" not in key(figure)
    assert "No Result" in key(figure) and not collisions(figure)
    assert {"125 of 250 Solved", "Level 1", "Level 2", "Problem Number"} <= set(words(figure))


def test_a_repeat_of_many_kernels_fits_a_page(draw):
    figure = draw(kernel_runs, problems("s", 100)).figure
    assert len(having(figure, "speedup")) == 2 and not having(figure, "cross")


def test_the_baseline_has_no_row_and_untreated_setups_are_no_controls(draw):
    rows = [*setup_rows("m", [2]), canon("torch", "k0", 10)]
    drawing = draw(kernel_speedups, rows, canon_columns="torch")
    assert len(having(drawing.figure, "speedup")) == 1 and "no row" in drawing.notes[0]
    colour = Registry().colours("models", ["m"])["m"]
    assert {mark.get_mfc() for mark in having(drawing.figure, "mark")} == {colour}
    assert "Cross" not in key(drawing.figure) and "BCa" not in key(drawing.figure)


def test_dropped_setups_are_named_when_only_columns_remain(command):
    rows = [
        answer("a", "k0", 1),
        answer("b", "k1", 1),
        canon("tvm", "k0", 1),
        canon("tvm", "k1", 1),
    ]
    write(Path("o.csv"), rows)
    said = command("plot kernel-speedups o.csv --canon-columns tvm").err
    assert "Dropped a" in said and "Dropped b" in said and "baseline" not in said


def test_unregistered_models_get_colours_that_differ_to_the_eye():
    for start in range(0, 60, 4):
        colours = Registry().colours("models", [f"model{n}" for n in range(start, start + 4)])
        assert min(palette.distance(*two) for two in combinations(colours.values(), 2)) > 0.125


def test_small_ratios_are_fractions():
    ticks = scales.ratio_scale("", [1 / 1024, 4], 60).ticks
    assert list(ticks.values()) == ["1/1024x", "1/256x", "1/64x", "1/16x", "1/4x", "1x", "4x"]


def test_two_runs_get_no_box_and_an_interval_is_wider_than_its_mark(draw):
    rows = [answer("s", "k", ms, slot=n) for n, ms in enumerate((40, 2.5))]
    figure = draw(kernel_runs, rows).figure
    assert not having(figure, "box") and "Quartiles" not in key(figure)
    assert heights(figure, "median") == pytest.approx([1, 1])
    (solved,) = having(figure, "solved")
    assert having(solved, "interval")[0].get_ms() > having(solved, "mark")[0].get_ms()


def test_the_key_of_a_repeat_explains_its_empty_columns(draw):
    rows = problems("s", 6)
    assert "No Graded Run: 1 of 6 Columns" in key(draw(kernel_runs, rows).figure)
    assert "No Graded Run" not in key(draw(kernel_runs, rows[1:]).figure)


def test_efficacy_names_its_columns_and_keys_what_it_draws(draw):
    rows = setup_rows("old", [*range(1, 7), None], [5] * 7, language="")
    rows += setup_rows("new", range(2, 9), [4, 5, 6, 7, 8, 9, 3], language="")
    Path("p.csv").write_text("control,treated\nx-old,x-new\n")
    figure = draw(efficacy, rows, pairs_csv=Path("p.csv")).figure
    assert "New vs Old" in words(figure)
    assert "Speedup: 95% BCa Bootstrap Interval, n = 6 Kernels" in key(figure)
    assert "Tokens: 95% BCa Bootstrap Interval, n = 7 Kernels" in key(figure)
    keyed = {to_hex(patch.get_facecolor()) for patch in figure.legends[0].get_patches()}
    assert keyed == {mark.get_color() for mark in having(figure, "mark")}


def test_one_kernel_is_singular(draw):
    figure = draw(scaling, [scaled("s", "k", 2, 5e6)]).figure
    assert "(n = 1)" in key(figure) and "1 Kernels" not in key(figure)
