import pytest
from PIL import Image
from pypdf import PdfWriter

from kerneljudge.errors import InputError
from kerneljudge.report.placement import Options, check_figures

ICLR = r"\documentclass{article}\usepackage{iclr2026_conference,times}"
ACM = r"\documentclass[sigconf,review]{acmart}"


@pytest.fixture
def paper(tmp_path):
    (tmp_path / "figs").mkdir()
    for name, inches in (("iclr", 5.5), ("column", 3.33), ("text", 7)):
        writer = PdfWriter()
        writer.add_blank_page(72 * inches, 144)
        writer.write(tmp_path / "figs" / f"{name}.pdf")
    Image.new("1", (1100, 400)).save(tmp_path / "figs" / "raster.png", dpi=(200, 200))

    def write(style, body):
        text = f"{style}\\graphicspath{{{{figs/}}}}\n\\begin{{document}}\n{body}\n\\end{{document}}"
        (tmp_path / "main.tex").write_text(text.replace(r"\ig", r"\includegraphics"))
        return tmp_path / "main.tex"

    return write


@pytest.mark.parametrize(
    ("style", "body", "scales"),
    [
        (
            ICLR,
            r"\ig{iclr} \ig[width=\linewidth]{figs/iclr.pdf} \ig[width=\textwidth]{raster}",
            [1] * 3,
        ),
        (ICLR, "\\ig[\n  width = .9\\textwidth, % why\n]{iclr} \\ig[scale=0.5]{iclr}", [0.9, 0.5]),
        (ICLR, r"\ig[width=13.97cm]{iclr} \ig[height=1in]{iclr}", [1, 0.5]),
        (ICLR, r"\ig[width=5.5in,height=3in]{iclr}", [1.5]),
        (ICLR, r"\ig[width=5.5in,height=3in,keepaspectratio]{iclr}", [1]),
        (ICLR, r"\ig[angle=90,width=2in]{iclr} \ig[width=5.5in,angle=90]{iclr}", [1, 1]),
        (ICLR, r"\ig[trim={0 0 198 0},clip,width=\linewidth]{iclr}", [2]),
        (
            ICLR,
            r"\scalebox{0.8}{\ig{iclr}} \resizebox{\textwidth}{!}{\ig{text}} \ig{iclr}",
            [0.8, 5.5 / 7, 1],
        ),
        (
            ICLR,
            r"\begin{subfigure}[t]{0.5\textwidth}\ig[width=\textwidth]{iclr}\end{subfigure}"
            r"\ig[width=\textwidth]{iclr}",
            [0.5, 1],
        ),
        (
            ICLR,
            r"\begin{wrapfigure}[9]{r}{3.33in}\ig[width=\linewidth]{column}\end{wrapfigure}",
            [1],
        ),
        (ICLR, "% \\ig{a}\n50\\% \\ig{iclr} \\iffalse \\ig{b} \\fi \\verb|\\ig{c}|", [1]),
        (
            ICLR + r"\newcommand{\fig}[2][1]{\ig[width=#1\linewidth]{#2}}",
            r"\fig{iclr}\fig[.5]{iclr}",
            [1, 0.5],
        ),
        (ICLR + r"\def\w{0.5\textwidth}\newcommand\dir{figs}", r"\ig[width=\w]{\dir/iclr}", [0.5]),
        (
            ACM,
            r"\begin{figure}\ig[width=\linewidth]{column}\ig[width=\linewidth]{text}\end{figure}",
            [1, 3.33 / 7],
        ),
        (ACM, r"\begin{figure*}[t]\ig[width=\linewidth]{text}\end{figure*}", [1]),
        (ACM, r"\begin{figure*}\ig[width=\columnwidth]{column}\end{figure*}", [1]),
        (
            r"\documentclass{article}\usepackage[textwidth=7in]{geometry}",
            r"\ig[width=\linewidth]{text}",
            [1],
        ),
    ],
)
def test_scales(paper, style, body, scales):
    found = check_figures(Options(paper(style, body)))
    assert [one.scale for one in found] == pytest.approx(scales, rel=1e-4)
    assert [one.ok for one in found] == [scale == 1 for scale in scales]


def test_the_command_follows_inputs_and_names_the_line(command, paper, tmp_path):
    paper(ICLR, r"\input{part}")
    for factor, status in ((0.991, 0), (0.989, 1)):
        (tmp_path / "part.tex").write_text(f"\n\\includegraphics[scale={factor}]{{iclr}}")
        result = command("check-figures .")
        assert result.status == status and "part.tex:2: iclr" in result.out


def test_what_cannot_be_checked_never_passes(command, paper):
    paper(r"\documentclass{book}", r"\ig[width=\textwidth]{iclr}")
    result = command("check-figures main.tex")
    assert result.status == 2 and "--text-width" in result.out
    assert command("check-figures main.tex --text-width 5.5").status == 0
    for body in (
        r"\ig{absent}",
        r"\adjustbox{width=1in}{\ig{iclr}}",
        r"\ig[max width=1in]{iclr}",
        r"\setkeys{Gin}{width=1in}\ig{iclr}",
        r"\scalebox{\unset}{\ig{iclr}}",
        r"\ig[width=\dimexpr\linewidth-1in]{iclr}",
    ):
        paper(ICLR, body)
        assert command("check-figures main.tex").status == 2
    for body, message in (("", "nothing was checked"), (r"\input{main}", "without end")):
        with pytest.raises(InputError, match=message):
            check_figures(Options(paper(ICLR, body)))
