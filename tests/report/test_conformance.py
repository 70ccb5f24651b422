"""The conformance page."""

import pytest
import torch

from kerneljudge.cli.report import Format, Options, report
from kerneljudge.core.records import Provenance, TaskRecord, Verdict
from kerneljudge.errors import InputError
from kerneljudge.numerics.calls import Call, Outcome
from kerneljudge.numerics.operators import expect_call
from kerneljudge.report.document.conformance import gather
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import save_task, start_run


@pytest.fixture
def store(tmp_path):
    runs = [
        ("onnxruntime", TaskRecord("exp", "float32", Verdict.CRASH)),
        ("onnxruntime", TaskRecord("exp", "float32", Verdict.WRONG, margin=10, error_ulps=30.4)),
        ("compile", TaskRecord("exp", "float16", Verdict.PASS, margin=0.25, error_ulps=0.5)),
        ("<b>", TaskRecord("<i>", "float16", Verdict.UNTESTED, reason="<script>x")),
    ]
    with open_store(tmp_path / "s.db", create=True) as database:
        for candidate, task in runs:
            run = start_run(database, "run", {"candidate": candidate}, Provenance({}, {}, None))
            save_task(database, run, task)
    return tmp_path / "s.db"


def test_a_cell_has_the_latest_verdict_with_its_error_and_margin(store, capsys):
    def page(*runs):
        report(options=Options(store=store, conformance=True, runs=runs, format=Format.MARKDOWN))
        return capsys.readouterr().out

    assert "| task | compile, float16 | onnxruntime, float32 |" in page("2,3")
    assert "| pass: 0.5 ULPs, margin 0.25 | wrong: 30.4 ULPs, margin 10.0 |" in page()
    assert "crash" in page("1") and "crash" not in page()
    with pytest.raises(InputError, match="numbers of runs"):
        page("last")


def test_tasks_are_in_counting_order(store):
    with open_store(store) as database:
        run = start_run(database, "run", {"candidate": "a"}, Provenance({}, {}, None))
        for name in ("10_matmul", "2_relu"):
            save_task(database, run, TaskRecord(name, "float32", Verdict.PASS))
    assert list(gather(store, ()).rows)[:2] == ["2_relu", "10_matmul"]


def test_names_stay_text_in_the_page(store, tmp_path):
    report(options=Options(store=store, conformance=True, out=tmp_path / "c.html"))
    text = (tmp_path / "c.html").read_text()
    assert "30.4 ULPs" in text and not any(tag in text for tag in ("<b>", "<i>", "<script>x"))


def test_a_pass_records_its_error_in_ulps():
    call = Call(torch.ops.aten.exp.default, (torch.zeros(3),))
    got = torch.tensor([1, 1 + 2**-22, 1])
    found = expect_call(call).assess(Outcome(got, call.args))
    assert (found.mismatch, found.ulps) == (None, 2)
