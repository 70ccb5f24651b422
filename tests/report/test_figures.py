"""What is particular to each figure."""

import shlex
from pathlib import Path

import pytest
from report.drawn import collisions, drawn, having, heights, key, words
from study.builders import answer, canon, read, scaled, setup_rows, write

from kerneljudge.report.figures import (
    efficacy,
    kernel_runs,
    kernel_speedups,
    palette,
    scaling,
    text,
)
from kerneljudge.report.figures.efficacy import Mark, Mode
from kerneljudge.report.figures.page import PAGE_HEIGHT, Width

pytestmark = pytest.mark.slow

TIMES = [10, 8, 12, 9, 11, 10, 7, 13]
PAIR = setup_rows("m", TIMES, [100] * 8) + setup_rows(
    "m", [t / 2 for t in TIMES], [300] * 8, "hints"
)


@pytest.fixture
def draw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda module, rows, **options: drawn(
        module, observations=(write(Path("o.csv"), rows),), **options
    )


def test_efficacy_relative_draws_changes_and_prints_the_controls_level(draw):
    figure = draw(efficacy, PAIR, mode=Mode.RELATIVE).figure
    assert heights(figure) == pytest.approx([2, 0, 3])
    assert [band.texts[0].get_text() for band in having(figure, "band")] == ["1.0x", "100%", "100"]
    assert [one.get_text() for one in having(figure, "significant")] == ["*", "+"]
    assert not collisions(figure)


def test_efficacy_comparison_keys(draw):
    keys = (
        "treatment=hints;title=$T$;control-label=Plain;placeholders=Later;pending=next;difference=m"
    )
    rows = PAIR + [canon("tvm", f"k{n}", 2.5) for n in range(8)] + [canon("other", "k0", 1)]
    comparison = (f"{keys};comparators=o.csv;comparator-set=tvm",)
    figure = draw(efficacy, rows, comparison=comparison, mark=Mark.BAR).figure
    assert {"$T$", "Plain", "Later", "Compilers", "TVM", "2.0x", "?", "Next"} <= set(words(figure))
    assert [len(heights(axes)) for axes in figure.axes] == [3, 3, 2]
    assert heights(figure.axes[0])[-1] == pytest.approx(4)
    assert (len(having(figure, "bar")), len(having(figure, "difference"))) == (8, 1)
    assert not having(figure, "connector") and not collisions(figure)


def test_efficacy_from_a_pairs_file_with_a_connector(command, tmp_path):
    table = write(tmp_path / "o.csv", PAIR)
    command("compare --observations o.csv --pair x-m-cuda:x-m-cuda-hints --write-pairs p.csv")
    options = efficacy.Options(
        (table,), pairs_csv=Path("p.csv"), no_success_row=True, row_width=3.0
    )
    drawing = efficacy.draw(options, connector=True)
    assert [axes.get_gid() for axes in drawing.figure.axes] == ["speedup", "tokens"]
    assert len(having(drawing.figure, "connector")) == 2 and drawing.figure.get_figwidth() == 3
    treated = drawing.tables[""].iloc[1]
    assert (treated["treatment"], treated["speedup_change_q"]) == ("hints", 2 / 2**8)


def test_efficacy_marks_a_missing_half_as_pending(draw):
    figure = draw(
        efficacy, PAIR + setup_rows("late", TIMES, packet="hints"), mark_pending=True
    ).figure
    assert len(having(figure, "pending")) == 3 and "Not Run" in key(figure)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("efficacy --pairs-csv p.csv --experiment x", "--experiment does not apply"),
        ("efficacy --comparison treatment=hints --control-label c", "single panel"),
        ("efficacy --comparison 'treatment=hints;titel=x'", "Did you mean title"),
        ("efficacy --comparison 'treatment=hints;pairs=p.csv'", "either treatment= or pairs="),
        ("efficacy --comparison 'treatment=hints;comparator-set=a'", "needs comparators"),
        (
            "efficacy --comparison 'treatment=hints;difference=all' --mode relative",
            "--mode absolute",
        ),
        ("efficacy --comparison 'treatment=hints;observations=o.csv'", "unused"),
        ("efficacy --intervention hint", "Did you mean hints"),
        ("efficacy --setups .*hints", "has no rows"),
        ("efficacy --row-width 0.1", "--row-width must be"),
        ("kernel-speedups --setups x-m", "selects no setup"),
        ("kernel-speedups --setups (", "not a regular expression"),
        ("kernel-speedups --canon-columns x-m-cuda", "is a setup"),
        ("kernel-speedups --offset 2", "from 0 to 1"),
        ("kernel-speedups --out o", "would be overwritten"),
        ("kernel-speedups --out f.svg", "name a .pdf"),
        ("kernel-runs --conditions t9", "selects no setup"),
        ("kernel-runs --tag absent", "neither a tag file"),
        ("scaling", "no scaling row"),
    ],
)
def test_refusals(command, tmp_path, flags, message):
    write(tmp_path / "o.csv", PAIR)
    result = command(f"plot {flags} o.csv")
    assert result.status == 2 and message in result.err


def test_an_incomplete_setup_is_dropped_and_named(draw, command):
    rows = setup_rows("whole", [1, 2]) + setup_rows("part", [1])
    figure = draw(kernel_speedups, rows, include_incomplete=True).figure
    assert [mark.get_position() for mark in having(figure, "pending")] == [(1, 1)]
    assert "Dropped x-part-cuda" in command("plot kernel-speedups o.csv --table t.csv").err
    assert {row["series"] for row in read(Path("t.csv"))} == {"x-whole-cuda"}


def test_a_fallback_fills_and_marks_what_the_baseline_failed(draw):
    rows = [*setup_rows("m", [2, 2]), canon("base", "k0", 4), canon("base", "k1", None)]
    rows += [canon("spare", f"k{n}", 16) for n in range(2)]
    drawing = draw(kernel_speedups, rows, baseline="base")
    assert heights(drawing.figure) == [2, 2] and "no mark on k1" in drawing.notes[0]
    figure = draw(kernel_speedups, rows, baseline="base", baseline_fallback="spare").figure
    assert heights(figure) == pytest.approx([2, 8, 4])
    assert [mark.xy for mark in having(figure, "fallback")] == [(1, 8)] and "Over Spare" in key(
        figure
    )


def test_offset_overlays_and_spreads_the_rows(draw):
    rows = [*setup_rows("m", [2]), canon("tvm", "k0", 5)]
    figure = draw(kernel_speedups, rows, canon_columns="tvm", offset=0.8).figure
    (axes,) = figure.axes
    assert [tuple(line.get_xydata()[0]) for line in having(axes, "mark")[::2]] == [
        (-0.2, 2),
        (0.2, 5),
    ]


def test_a_mark_beyond_the_axis_is_an_arrow_named_in_the_key(draw):
    figure = draw(kernel_speedups, setup_rows("m", [5] * 19 + [1e11])).figure
    assert len(having(figure, "off-scale")) == 1 and "Off Scale, Down to 1.0e-10x" in key(figure)


@pytest.mark.parametrize("width", [Width.ICLR, Width.ACM_COLUMN])
def test_a_hundred_long_names(draw, width):
    names = [f"$\\fused_{'convolution_' * 3}{n}_{'transposed_' * 3}$" for n in range(100)]
    rows = [answer("s", name, 1 + n) for n, name in enumerate(names)]
    drawing = draw(kernel_speedups, rows, width=width)
    named = {word for word in words(drawing.figure) if word.startswith("$")}
    assert len(named) == (100 if width == Width.ICLR else 0)
    assert bool(drawing.notes) == (width == Width.ACM_COLUMN)
    assert drawing.tables[""]["kernel"].tolist()[:100] == names
    assert not collisions(drawing.figure)


def test_thirteen_real_models_fit_a_page(command, real_data):
    maps = "kernel=L{level}/{problem} status=correct baseline_ms=ref_ms candidate_ms=sol_ms"
    maps = " --map ".join(f"{maps} tokens_total=total_tokens".split())
    source = shlex.quote(str(real_data / "llm-results/results.csv"))
    command(f"extract --csv {source} --where gpu=H100 --map {maps} --out o.csv")
    drawing = drawn(kernel_speedups, observations=(Path("o.csv"),), cost_model="total")
    assert len(having(drawing.figure, "speedup")) == 13
    assert all("would look alike" in note for note in drawing.notes)
    assert drawing.figure.get_figheight() * 72 <= PAGE_HEIGHT and not collisions(drawing.figure)


def test_collisions_are_seen(draw, monkeypatch):
    monkeypatch.setattr(text, "width", lambda *_: 1.0)
    rows = [answer("s", f"a_long_name_{n}", 1) for n in range(20)]
    assert ("a_long_name_0", "a_long_name_1") in collisions(draw(kernel_speedups, rows).figure)


def repeat(condition, times):
    fields = {"model": "m", "condition": condition}
    return [answer("s", "k", ms, slot=slot, **fields) for slot, ms in enumerate(times)]


def test_runs_are_dots_under_a_box_with_conditions_in_order(draw):
    rows = repeat("t0", [10, 5, 2.5, 2, 1, None]) + repeat("default", [5] * 6)
    drawing = draw(kernel_runs, rows, conditions="t0,default")
    first, second = having(drawing.figure.axes[0], "mark")
    assert list(first.get_ydata()) == [1, 2, 4, 5, 10] and max(first.get_xdata()) < 0
    assert first.get_color() != second.get_color()
    assert heights(drawing.figure, "whiskers")[:5:4] == [1, 10] and "5/6" in words(drawing.figure)
    row = drawing.tables[""].iloc[0]
    assert row[["condition", "solved", "n", "speedup", "speedup_iqr"]].tolist() == [
        "t0",
        5,
        6,
        4,
        3,
    ]
    assert row["solve_rate_low"] == pytest.approx(0.3588, abs=1e-4)


def test_owed_runs_refuse_a_violin_unless_allowed(draw, command):
    rows = repeat("t0", [*TIMES, None])
    rows[-1]["status"] = "owed"
    figure = draw(kernel_runs, rows, style=kernel_runs.Style.VIOLIN, allow_owed=True).figure
    assert having(figure, "violin") and having(figure.axes[0], "interval")
    assert not having(figure, "cross") and "8/8" in words(figure) and "Owed" in key(figure)
    assert "--allow-owed" in command("plot kernel-runs o.csv").err


CURVES = [scaled("s", "k", ranks, ns) for ranks, ns in ((1, 8e6), (2, 5e6), (4, None), (8, 2e6))]
CURVES += [scaled("reference", "k", ranks, 8e6) for ranks in (1, 2)]


@pytest.mark.parametrize("kind", scaling.Kind)
def test_scaling_has_holes_and_a_dashed_grey_reference(draw, kind):
    drawing = draw(scaling, CURVES, figure=kind)
    expected = [1, 1.6, float("nan"), 4] if kind == "speedup" else [1, 0.8, float("nan"), 0.5]
    assert heights(drawing.figure, "curve") == pytest.approx(expected, nan_ok=True)
    assert drawing.tables["-dropped"].to_numpy().tolist() == [
        ["s", "k", "strong", 4, "no ranked time"]
    ]
    (reference,) = having(drawing.figure, "reference")
    assert reference.is_dashed() and reference.get_color() == palette.MUTED
    assert not collisions(drawing.figure)


@pytest.mark.parametrize("kind", [scaling.Kind.EFFICIENCY, scaling.Kind.PER_SETUP])
def test_intervals_of_efficiency_stand_side_by_side(draw, kind):
    rows = [
        scaled(setup, f"k{n}", ranks, ns)
        for setup in ("s", "reference")
        for n in range(8)
        for ranks, ns in ((1, 8e6), (2, 5e6 + n * 1e5))
    ]
    figure = draw(scaling, rows, figure=kind).figure
    (curve,), (reference,) = having(figure, "curve"), having(figure, "reference")
    assert curve.get_xdata()[-1] != reference.get_xdata()[-1]


def test_panels_of_numbered_kernels_stand_in_counting_order(draw):
    rows = [scaled("s", kernel, ranks, 8e6) for kernel in ("10_mm", "2_relu") for ranks in (1, 2)]
    figure = draw(scaling, rows, figure=scaling.Kind.PER_KERNEL).figure
    titles = [axes.get_title() for axes in figure.axes if axes.get_title()]
    assert [title.splitlines()[0] for title in titles] == ["2_relu", "10_mm"]


def test_scaling_flags_and_a_wrong_recorded_efficiency(command, tmp_path):
    weak = scaled("s", "k", 4, 1e7, scaling_mode="weak", scaling_work_ratio=2)
    write(tmp_path / "o.csv", [*CURVES, weak | {"scaling_efficiency": 0.4}])
    assert command("plot scaling o.csv --no-torch-dist --table t.csv").status == 0
    assert {row["setup"] for row in read(Path("t.csv"))} == {"s"}
    assert len(read(Path("t-dropped.csv"))) == 1
    write(tmp_path / "o.csv", [weak | {"scaling_efficiency": 0.8}])
    assert "row 2: the recorded efficiency 0.8 disagrees" in command("plot scaling o.csv").err
