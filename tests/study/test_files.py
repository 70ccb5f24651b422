"""Files as people and spreadsheets save them."""

import pandas as pd
import pytest
from study.builders import answer, episode, read, study_of, write

from kerneljudge.errors import InputError
from kerneljudge.study.pairs import read_pairs
from kerneljudge.study.sources import load
from kerneljudge.study.table import COLUMNS, write_table
from kerneljudge.study.tags import read_tag

HEADER = "row_kind,setup,kernel,status,baseline_ms,candidate_ms\n"
CLEAN = HEADER + "answer,a,k1,solved,1234.5,0.25\nanswer,a,k2,failed,2,\n"


def loaded(folder, text):
    (folder / "o.csv").write_text(text, encoding="utf-8", newline="")
    return load([folder / "o.csv"])[list(COLUMNS)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",\n"),
        "Results, March\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
        CLEAN.replace(HEADER, HEADER.replace("_", " ").title()).replace("solved", "SOLVED"),
        CLEAN.replace("1234.5", '"1,234.5"').replace("2,\n", "2,N/A\n"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("0.25\n", "0.25,\n"),
    ],
)
def test_a_saved_table_reads_as_the_clean_one(tmp_path, text):
    pd.testing.assert_frame_equal(loaded(tmp_path, text), loaded(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("kernel", "kernal"), "o.csv.*no column 'kernel'. Is it kernal"),
        ("Title\n" + CLEAN.replace("0.25", "-1"), "o.csv, row 3: candidate_ms '-1' is negative"),
        (CLEAN.replace("0.25", "0"), "row 2.*is zero"),
        (CLEAN.replace("0.25", "1e999"), "row 2.*is infinite"),
        (CLEAN.replace("0.25", "1.2.3"), "row 2.*not a number"),
        (CLEAN.replace("1234.5", '"1,234"'), "row 2.*thousands mark"),
        (CLEAN.replace("k2", "k1"), "o.csv, row 3.*duplicate key.*o.csv, row 2"),
        (CLEAN.replace("failed", "meh"), "row 3: status 'meh'"),
        (CLEAN.replace(",a,k2", ",,k2"), "row 3: setup is blank"),
        (CLEAN.replace("0.25", "0,25,1"), "too many cells.*line 2"),
        (CLEAN.replace("0.25", "0,25"), "row 2.*more cells"),
        (CLEAN.replace("k2", '"k2'), "an open quote"),
        (
            CLEAN.replace("baseline_ms", "graded_at").replace("1234.5", "01/02/2026"),
            "the day or the month",
        ),
        (CLEAN.replace("baseline_ms", "graded_at").replace("1234.5", "May"), "'May' leaves the"),
        (CLEAN.replace("baseline_ms", "slot").replace("1234.5", "2.000"), "thousands mark"),
        (HEADER, "no observations"),
        ("", "no header"),
    ],
)
def test_a_bad_table_names_file_row_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, text)


@pytest.mark.parametrize(
    "dates",
    [
        ("2026-03-01T15:30+01:00", "2026/03/14 09:05"),
        ("3/1/2026 2:30 PM", "3/14/2026 9:05"),
        ("01.03.2026 14:30", "14.03.2026 09:05"),
        ("1 Mar 2026 14:30", "March 14, 2026 09:05"),
    ],
)
def test_date_spellings(tmp_path, dates):
    rows = [answer("s", f"k{n}", 1, graded_at=date) for n, date in enumerate(dates)]
    found = load([write(tmp_path / "o.csv", rows)])["graded_at"]
    assert found.str[:16].tolist() == ["2026-03-01T14:30", "2026-03-14T09:05"]


@pytest.mark.parametrize("name", ["out.csv", "out.db"])
def test_text_and_blanks_survive_a_round_trip(tmp_path, name):
    names = ["=1+1", "'=quoted", "''=twice", "@x", 'a,"b"\nc', "NA", "007", "é"]
    rows = [answer("s", kernel, 1 / 3) for kernel in names] + [episode("s", "NA", 5, None, 0)]
    table = load([write(tmp_path / "in.csv", rows)])
    write_table(table, tmp_path / name)
    again = load([tmp_path / name])
    pd.testing.assert_frame_equal(again[list(COLUMNS)], table[list(COLUMNS)])
    assert {"=1+1", "NA", "007", 'a,"b"\nc'} < set(again["kernel"])
    if name == "out.csv":
        assert not any(row["kernel"][0] in "=@" for row in read(tmp_path / name))


@pytest.mark.parametrize(
    "text",
    [
        "mm\nrelu",
        "\ufeffMM\r\n\r\n Relu \r\n",
        "My tag\nKernel;\nmm;\n;\nrelu;\n",
        '# t\n"mm"\nrelu\nmm',
    ],
)
def test_a_saved_tag(tmp_path, text):
    (tmp_path / "tag").write_text(text, encoding="utf-8")
    assert read_tag(tmp_path / "tag", ["relu", "mm"]) == ["mm", "relu"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My tag\nmm", "row 1"),
        ("mm,relu", "one kernel a line"),
        ("\n", "no kernel"),
        ("x", "none of"),
    ],
)
def test_a_bad_tag(tmp_path, text, message):
    (tmp_path / "tag").write_text(text)
    with pytest.raises(InputError, match=message):
        read_tag(tmp_path / "tag", ["relu", "mm"])


def test_pairs_files(tmp_path):
    study, path = study_of(tmp_path, [answer(name, "k", 1) for name in "ab"]), tmp_path / "p.csv"
    path.write_text("My pairs\n\nTreated;Control\n;\nB;a\n")
    assert [(c.name, t.name) for c, t in read_pairs(path, study)] == [("a", "b")]
    for rows, message in (("a,b\na,b", "row 3: a duplicate"), ("a,c", "row 2"), ("a,a", "its own")):
        path.write_text("control,treated\n" + rows)
        with pytest.raises(InputError, match=message):
            read_pairs(path, study)
