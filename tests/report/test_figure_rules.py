"""The seven rules, on each drawn figure."""

import dataclasses
import math
import re
import shlex
import zlib
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import rgb_to_hsv, to_hex, to_rgb
from PIL import Image
from pypdf import PdfReader
from report.drawn import collisions, drawn, having, heights, key, words
from study.builders import read, scaled, setup_rows, write

import kerneljudge
from kerneljudge.cli.plot import plot
from kerneljudge.errors import InputError
from kerneljudge.report.figures import (
    efficacy,
    fast_p,
    kernel_runs,
    kernel_speedups,
    leaderboard,
    palette,
    scaling,
    text,
)
from kerneljudge.report.figures.page import Width
from kerneljudge.report.figures.registry import Registry

pytestmark = pytest.mark.slow

FIGURES = {
    "efficacy": (efficacy, {}),
    "kernel-speedups": (kernel_speedups, {}),
    "kernel-runs": (kernel_runs, {}),
    "scaling": (scaling, {"figure": scaling.Kind.SPEEDUP}),
}
# Their values lie along the horizontal axis, and test_real_sizes.py checks their marks.
RANKINGS = {"leaderboard": (leaderboard, {}), "fast-p": (fast_p, {})}
WITH_FAILURES = ["efficacy", "kernel-speedups", "kernel-runs"]
TOKENS = [30e3, 35.5e3, 41e3, 20e3, 50e3, 35.5e3, 60e3]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = setup_rows("aster", [10, 5, 8, 20, 4, 10, 2], TOKENS)
    rows += setup_rows("aster", [2, 1, 4, 5, 2, 1, None], [*TOKENS[:5], None, 9e3], "hints")
    rows += setup_rows("birch", [5] * 7, TOKENS) + setup_rows("birch", [None] * 7, TOKENS, "hints")
    rows += [
        scaled(
            name, f"k{n}", ranks, 8e6 / ranks ** (0.9 - n / 20), model=model, packet=packet, **more
        )
        for name, model, packet, more in (
            ("x-aster-cuda", "aster", "", {"language": "cuda"}),
            ("x-aster-cuda-hints", "aster", "hints", {"language": "cuda"}),
        )
        for n in range(6)
        for ranks in (1, 2, 4)
    ]
    return write(tmp_path_factory.mktemp("rules") / "o.csv", rows)


@pytest.fixture(scope="module")
def figures(table):
    return {
        name: drawn(module, observations=(table,), **options).figure
        for name, (module, options) in FIGURES.items()
    }


@pytest.fixture(params=FIGURES)
def figure(request, figures):
    return figures[request.param]


def hue(colour):
    return round(rgb_to_hsv(to_rgb(colour))[0], 1)


@pytest.mark.parametrize("name", FIGURES | RANKINGS)
def test_1_the_command_line_is_the_options_and_calls_plot(name, command, monkeypatch):
    module, seen = (FIGURES | RANKINGS)[name][0], []
    monkeypatch.setattr(module, "plot", seen.append)
    command(f"plot {name} o.csv --out f.pdf --width acm-text")
    assert seen == [module.Options((Path("o.csv"),), out=Path("f.pdf"), width=Width.ACM_TEXT)]
    assert type(seen[0].width) is Width
    flags = {argument.name for argument in plot[name].assemble_argument_collection()} - {"*"}
    assert flags == {
        "--" + one.name.replace("_", "-") for one in dataclasses.fields(module.Options)
    }
    for refused in ("--out a --out b", "--experi x"):
        assert command(f"plot {name} o.csv {refused}").status == 2


def test_2_speedup_is_log2_in_ratios_with_minor_ticks(figure):
    assert having(figure, "speedup")
    for axes in having(figure, "speedup"):
        assert (axes.get_yscale(), axes.yaxis.get_transform().base) == ("log", 2)
        ticks = axes.get_yticks()
        assert 1 in ticks and len(ticks) > 1 and all(math.log2(one).is_integer() for one in ticks)
        assert [label.get_text() for label in axes.get_yticklabels()] == [f"{n:g}x" for n in ticks]
        assert max(heights(axes), default=0) < 100  # no tokens here
    for axes in having(figure, "speedup") + having(figure, "solved"):
        low, high = axes.get_ylim()
        assert any(low < tick < high for tick in axes.get_yticks(minor=True))


@pytest.mark.parametrize("name", WITH_FAILURES)
def test_2_no_line_joins_marks(figures, name):
    for line in (line for axes in figures[name].axes for line in axes.lines):
        straight = min(len(set(line.get_xdata())), len(set(line.get_ydata()))) == 1
        assert straight or line.get_linestyle() == "None"


def test_2_values_print_as_specified(figures):
    assert [text.ratio_text(v) for v in (6.31, 0.654, 0.999, 127.2)] == [
        "6.3x",
        "0.65x",
        "1.0x",
        "127x",
    ]
    assert [text.tokens_text(v) for v in (35_512, 950, 999_990)] == ["35.5K", "950", "1.0M"]
    assert {"2.0x", "7 of 7 Solved, 35.5K Tokens"} <= set(words(figures["kernel-speedups"]))


def test_3_colour_is_the_model_and_shape_the_treatment(figure):
    colours = {n: palette.MODEL_COLOURS[zlib.crc32(n.encode()) % 19] for n in ("aster", "birch")}
    looks = {(to_hex(m.get_color()), m.get_marker(), m.get_mfc()) for m in having(figure, "mark")}
    shape = palette.TREATMENT_SHAPES[zlib.crc32(b"hints") % 10]
    treated = {(colour, shape, colour) for colour in colours.values()}
    controls = {(palette.lighter(colour), "o", "none") for colour in colours.values()}
    assert looks <= treated | controls and looks & treated and looks & controls
    assert all(hue(c) == hue(palette.lighter(c)) for c in colours.values())
    statistical = having(figure, "interval") + having(figure, "median")
    assert statistical and all(len(set(to_rgb(line.get_color()))) == 1 for line in statistical)


def test_3_no_two_names_in_a_figure_look_alike():
    names, registry = [f"packet{n}" for n in range(10)], Registry()
    shapes = registry.shapes(names)
    assert len(set(shapes.values())) == 10 and "o" not in shapes.values() and registry.notes
    assert shapes == Registry().shapes(names[::-1])
    assert not set(palette.MODEL_COLOURS) & set(palette.COMPILER_COLOURS)
    with pytest.raises(InputError, match="too many"):
        registry.shapes([*names, "one more"])


def test_3_users_extend_the_registry(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = (
        '[tool.kerneljudge.plot.models.Aster]\nname = "Our Model"\ncolour = "#123456"\n'
        '[tool.kerneljudge.plot.treatments.hints]\nshape = "plus"\n'
    )
    Path("pyproject.toml").write_text(settings)
    figure = drawn(kernel_speedups, observations=(table,), setups="x-aster.*hints").figure
    assert {(m.get_color(), m.get_marker()) for m in having(figure, "mark")} == {("#123456", "P")}
    assert "Our Model, Hints" in key(figure)
    Path("pyproject.toml").write_text(
        settings + '[tool.kerneljudge.plot.treatments.b]\nshape = "plus"'
    )
    with pytest.raises(InputError, match="another treatment has the shape"):
        Registry()


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("openai/gpt-oss-120b-fp8", "GPT-OSS 120B"),
        ("claude-sonnet-4-20250514", "Claude Sonnet 4"),
        ("Qwen: Qwen3.5-35B-A3B", "Qwen3.5 35B A3B"),
        ("gpt-4o-2024-08-06", "GPT-4o"),
    ],
)
def test_3_display_names_drop_serving_details(name, shown):
    assert Registry().name("models", name) == shown


def test_3_no_colour_literal_outside_the_palette():
    literal = re.compile(
        r"#[0-9a-fA-F]{6}\b|rgba?\(|colou?r=\"|\"(black|white|gr[ae]y|tab:\w+|C\d)\""
    )
    folder = Path(kerneljudge.__file__).parent / "report"
    files = [*folder.glob("figures/**/*.py"), *folder.glob("document/*.*")]
    assert [file.name for file in files if literal.search(file.read_text("utf-8"))] == [
        "palette.py"
    ]


@pytest.mark.parametrize("name", WITH_FAILURES)
def test_4_undelivered_is_a_hollow_cross_at_1x(figures, name):
    figure = figures[name]
    assert set(heights(figure, "cross")) == {1}
    assert len(heights(figure, "cross")) == (1 if name == "efficacy" else 8)
    for shape, cross in zip(having(figure, "undelivered"), having(figure, "cross"), strict=True):
        assert (shape.get_mfc(), cross.get_marker()) == ("none", "x")
        assert cross.get_markersize() > shape.get_markersize()
    assert "Cross" in key(figure)
    assert re.search("Tokens: 6 of 7 (Kernels|Runs)", key(figure))


@pytest.mark.parametrize("name", ["efficacy", "kernel-speedups"])
def test_4_failures_stay_out_of_summaries(figures, name):
    solved = np.exp(np.mean(np.log([5, 10, 2.5, 2, 5, 10])))
    assert pytest.approx(solved) in heights(figures[name])


def test_5_printed_width_and_type_sizes(figure):
    assert figure.get_figwidth() == 5.5
    assert min(one.get_size() for one, _ in figure.texts_drawn) >= 5.5
    assert {one.get_size() for axes in figure.axes for one in axes.get_yticklabels()} == {7}
    assert {one.get_size() for one in figure.texts if one.get_rotation() == 90} == {8}
    assert {one.get_size() for one in figure.legends[0].get_texts()} == {6}
    assert not collisions(figure)


@pytest.mark.parametrize("name", FIGURES)
def test_5_a_column_wide_figure_fits_too(table, name):
    figure = drawn(FIGURES[name][0], observations=(table,), width=Width.ACM_COLUMN).figure
    assert figure.get_figwidth() == pytest.approx(3.33)
    assert not collisions(figure)


def test_6_one_legend_below_names_the_method_and_n(figure):
    assert len(figure.legends) == 1 and not any(axes.get_legend() for axes in figure.axes)
    top = figure.legends[0].get_window_extent().y1
    assert all(top < axes.bbox.y0 for axes in figure.axes)
    assert re.search(r"95% (BCa Bootstrap|Clopper-Pearson) Interval, n = \d", key(figure))


@pytest.mark.parametrize("name", FIGURES)
def test_7_pdf_png_table_and_a_command_that_redraws_them(name, table, command):
    module, options = FIGURES[name]
    chosen = module.Options((table,), out=Path("a b/f"), setups="x-aster-cuda(-hints)?", **options)
    pdf = module.plot(chosen)
    assert pdf == Path("a b/f.pdf") and PdfReader(pdf).pages[0].mediabox.width == 5.5 * 72
    with Image.open("a b/f.png") as image:
        assert image.width == 5.5 * (150 if name == "kernel-speedups" else 200)
    raw = {"single_rank_ms", "ranked_ms"} if name == "scaling" else {"candidate_ms", "tokens"}
    assert raw | {"solved", "n"} <= set(read(Path("a b/f.csv"))[0])
    line = shlex.split(Path("a b/f.command.txt").read_text())
    assert line[:3] == ["kerneljudge", "plot", name]
    assert plot[name].parse_args(line[3:])[1].arguments == {"options": chosen}


@pytest.mark.parametrize("name", WITH_FAILURES)
def test_7_a_refused_figure_writes_nothing(name, command, tmp_path):
    rows = setup_rows("m", [1]) + setup_rows("m", [1], packet="hints", baseline="compiled")
    write(tmp_path / "o.csv", rows)
    result = command(f"plot {name} o.csv")
    assert result.status == 2 and "mix of baselines" in result.err
    assert [file.name for file in tmp_path.iterdir()] == ["o.csv"]
