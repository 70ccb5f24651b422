from kerneljudge.report.tables import Table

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


def test_markdown_has_no_markup_or_mention_of_the_users():
    assert TABLE.markdown().splitlines()[2:6] == [
        "| setup | speedup [95%] |",
        "| --- | ---: |",
        r"| [a]\_b \& 100% \\x\|y | 1.20x [1.10, 1.31] |",
        r"| \<b\>\*c\*\</b\> `@team` | - |",
    ]
