import os
import sqlite3
from contextlib import closing

import pytest

from kerneljudge.errors import InputError
from kerneljudge.outputs import check_output, write_text, writing
from kerneljudge.store.database import open_store


def database(path, *tables):
    with closing(sqlite3.connect(path)) as made:
        for name in tables:
            made.execute(f"CREATE TABLE {name} (x)")
    return path


def refused(path, match, *inputs, **options):
    before = path.read_bytes()
    with pytest.raises(InputError, match=match), writing(path, inputs, **options) as draft:
        draft.write_text("new")
    assert path.read_bytes() == before


def test_a_store_is_kept_under_any_name_and_even_when_damaged(tmp_path):
    store = tmp_path / "page.html"
    with open_store(store, create=True):
        pass
    (tmp_path / "link").symlink_to(store)
    refused(store, "a store of runs", table=True)
    refused(tmp_path / "link", "a store of runs")
    store.write_bytes(store.read_bytes()[:200])
    refused(store, "a database", table=True)


def test_only_an_observations_table_replaces_one(tmp_path):
    table = database(tmp_path / "o.db", "observations")
    refused(table, "an observations table")
    check_output(table, table=True)
    refused(database(tmp_path / "more.db", "observations", "notes"), "a database", table=True)


def test_source_is_kept_unless_the_command_wrote_it(tmp_path):
    for name in ("kernel.py", "KERNEL.CU"):
        (tmp_path / name).write_text("kernel")
        refused(tmp_path / name, "source code", signature="Reproduces")
    for text in ("# Reproduces one", "# Reproduces another"):
        write_text(tmp_path / "script.py", text, signature="Reproduces")
    assert (tmp_path / "script.py").read_text() == "# Reproduces another"


def test_an_input_is_kept_under_another_name(tmp_path):
    (tmp_path / "a.csv").write_text("a")
    (tmp_path / "b.csv").hardlink_to(tmp_path / "a.csv")
    refused(tmp_path / "b.csv", "an input", None, tmp_path / "a.csv")


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    write_text(tmp_path / "out.txt", "old")
    with pytest.raises(InputError, match="No space"), writing(tmp_path / "out.txt") as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.txt", "old")]


def test_links_and_pipes_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write_text(tmp_path / "link", "text")
    assert (tmp_path / "real").read_text() == "text"
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text(tmp_path / "pipe", "text")
    assert os.read(reader, 9) == b"text"
    os.close(reader)
    with pytest.raises(InputError, match="a folder"):
        write_text(tmp_path, "text")
