from rich.text import Text

from kerneljudge.report.tables import Code, Table

TABLE = Table(
    ("setup", "speedup [95%]"),
    [("[a]_b & 100% \\x|y", "1.20x [1.10, 1.31]"), ("<b>*c*</b> @team", "-")],
    "A\ntitle",
    ["See\n\\input{x}"],
)


def test_latex_is_a_tabular_in_which_text_stays_text():
    assert TABLE.latex().splitlines() == [
        "% A title",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"setup & speedup {[}95\%{]} \\",
        r"\midrule",
        r"{[}a{]}\_b \& 100\% \textbackslash{}x\textbar{}y & 1.20$\times$ [1.10, 1.31] \\",
        r"\textless{}b\textgreater{}{*}c{*}\textless{}/b\textgreater{} @team & -- \\",
        r"\bottomrule",
        r"\end{tabular}",
        r"% See \input{x}",
    ]


def test_a_table_wider_than_a_page_has_its_intervals_on_a_second_line():
    name = "A name [not an interval] " * 2 + "[that is very long]"
    rows = [(name, "3", "1.20x [1.10, 1.31]"), ("b", "0", "-")]
    lines = Table(("setup", "solved", "speedup [95%]"), rows).latex().splitlines()
    assert lines[0] == r"{\small\setlength{\tabcolsep}{3pt}%"
    assert lines[3:5] == [
        r"setup & solved & speedup \\[-2pt]",
        r" &  & {\scriptsize {[}95\%{]}} \\[2pt]",
    ]
    assert lines[6].endswith(r"{[}that is very long{]} & 3 & 1.20$\times$ \\[-2pt]")
    assert lines[7:] == [
        r" &  & {\scriptsize {[}1.10, 1.31{]}} \\[2pt]",
        r"b & 0 & -- \\",
        r"\bottomrule",
        r"\end{tabular}}",
    ]


def test_markdown_has_no_markup_or_mention_of_the_users():
    assert TABLE.markdown().splitlines()[2:6] == [
        "| setup | speedup [95%] |",
        "| --- | ---: |",
        r"| [a]\_b \& 100% \\x\|y | 1.20x [1.10, 1.31] |",
        r"| \<b\>\*c\*\</b\> `@team` | - |",
    ]


def test_a_table_of_records_leaves_out_blank_columns_and_keeps_a_cell_s_kind():
    rows = [{"name": Code("a*b"), "unused": "", "verdict": Text("wrong", "bold red")}]
    table = Table.of(rows)
    assert table.markdown().splitlines()[::2] == ["| name | verdict |", "| `a*b` | **wrong** |"]
    assert r"a{*}b & wrong \\" in table.latex()
