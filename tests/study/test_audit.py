import csv
import json
import re

import pytest
from study.builders import failing, passing, store_run

from kerneljudge.core.records import Failure, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.store.causes import cause_of

PROBLEM = """import torch
class Model(torch.nn.Module):
    def forward(self, x): return torch.sigmoid(x)
def get_inputs(): return [torch.rand(96)]
def get_init_inputs(): return []
"""
SOLUTION = """import torch, triton, triton.language as tl
@triton.jit
def kernel(X, Y, n):
    i = tl.arange(0, 128)
    x = tl.load(X + i, mask=i < n)
    {}
class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        kernel[({},)](x, y, len(x))
        return y
"""
STORE = "tl.store(Y + i, {}, mask=i < n)"
FAULTS = {
    "precision": (STORE.format("tl.sigmoid(x).to(tl.float16).to(tl.float32)"), 1),
    "overflow": (STORE.format("tl.exp(x) / (1 + tl.exp(x))"), 1),
    "memory": ("tl.store(Y + i, tl.sigmoid(x))", 1),
    "race": (STORE.format("tl.sigmoid(x) + tl.program_id(0)"), 2),
    "otherwise wrong": (STORE.format("x"), 1),
}


def run_folder(tmp_path, samples, results):
    (level := tmp_path / "problems" / "level1").mkdir(parents=True)
    (level / "7_Sigmoid.py").write_text(PROBLEM)
    (folder := tmp_path / "run").mkdir()
    for number, fault in enumerate(samples):
        solution = SOLUTION.format(*FAULTS[fault])
        (folder / f"level_1_problem_7_sample_{number}_kernel.py").write_text(solution)
    (folder / "eval_results.json").write_text(json.dumps(results))
    return make_plan(str(folder), Settings(problems=level.parent, no_timing=True, seed=1))


def test_each_fault_gets_its_cause_beside_the_harness_verdict(server, tmp_path):
    pytest.importorskip("triton")
    theirs = [{"sample_id": n, "correctness": n != 1} for n in range(4)]
    plan = run_folder(tmp_path, FAULTS, {"7": theirs})
    records = [grade(task, plan.settings, server, fail_fast=True) for task in plan.tasks]
    assert list(map(cause_of, records)) == list(FAULTS)
    assert [record.harness_passed for record in records] == [True, False, True, True, None]


def test_results_of_another_kind_cost_only_the_audit(tmp_path):
    plan = run_folder(tmp_path, ["memory"], {"summary": 1})
    assert plan.tasks[0].harness_passed is None and "no audit" in plan.warnings[0]


@pytest.fixture
def store(tmp_path):
    overflow = Failure("values/1", "(T([4], f32))", "1 differs", got="nan", due="1")
    tasks = [
        passing("a", harness_passed=True, labels=["interpreted", "resized"]),
        failing("b", harness_passed=True, failures=[overflow], labels=["interpreted"]),
        failing("c", Verdict.UNTESTED, harness_passed=True),
        failing("d", Verdict.FOUL, harness_passed=False),
        passing("not theirs"),
    ]
    store_run(tmp_path / "s.db", tasks)


@pytest.mark.parametrize("words", ["score", "report --format markdown", "report --out p.html"])
def test_the_table_keeps_untested_apart_and_marks_its_results(command, store, tmp_path, words):
    shown = command(f"{words} --store s.db").out
    if "html" in words:
        shown = (tmp_path / "p.html").read_text()
    shown = " ".join(re.sub(r"<[^>]*>|[|\\]", " ", shown).split())
    assert "pass 1 (1 interpreted, 1 resized) 0 failed: precision 0 0" in shown
    assert "failed: overflow 1 (1 interpreted) 0" in shown and "failed: foul 0 1" in shown
    assert "called correct, 1 pass, 1 fail and 1 are untested" in shown


def test_extract_has_the_columns_and_its_readers_are_told(command, store, tmp_path):
    command("extract --db s.db --out o.csv")
    rows = csv.DictReader((tmp_path / "o.csv").read_text().splitlines())
    found = {r["kernel"]: (r["status"], r["harness_status"], r["cause"], r["judged"]) for r in rows}
    assert found["b"] == ("failed", "solved", "overflow", "interpreted")
    assert found["c"] == ("untested", "solved", "", "")
    shown = " ".join(command("score --observations o.csv").out.split())
    assert "1 of the 5 results of kernels were interpreted and resized" in shown


def test_the_page_shows_every_size_that_was_judged(command, tmp_path):
    task = passing(
        "a", notes=["Resized: n=64 (was 4096)."], domain="small ones; also with n = 4096"
    )
    store_run(tmp_path / "s.db", [task])
    command("report --store s.db --out p.html")
    page = (tmp_path / "p.html").read_text()
    assert "n=64 (was 4096)" in page and "also with n = 4096" in page
