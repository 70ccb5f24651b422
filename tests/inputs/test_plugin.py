import os
import re
import subprocess
import sys

import pytest
import torch

import kerneljudge
from kerneljudge.api import session

# It stands in for `check`, so that no interpreter here pays for PyTorch.
TESTS = """
import sys
from types import SimpleNamespace
import pytest
from kerneljudge.api import session

@pytest.mark.parametrize("margin", [0.1, 0.9, 0.5, 7.0])
def test_kernel(margin):
    verdict = "pass" if margin < 1 else "wrong"
    seed = session.choose_seed(None)
    report = SimpleNamespace(verdict=verdict, margin=margin, labels=(), seed=seed)
    session.record(len, report)
    assert "torch" not in sys.modules
"""


UNSEEN = """
import torch, kerneljudge
def checked(seconds=None):
    return kerneljudge.check(torch.abs, torch.neg, torch.ones(3), fail_fast=True, seconds=seconds)
def test_forgotten(): checked()
def test_looked_at(): assert checked().verdict == "wrong"
def test_untested(): checked(seconds=0).require()
"""


def run_pytest(folder, *flags, tests=TESTS, status=0):
    (folder / "test_kernels.py").write_text(tests)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "kerneljudge.api.plugin", *flags]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_it_replays_a_seed_and_lists_the_tightest_passes(tmp_path):
    shown = run_pytest(tmp_path, "--kerneljudge-seed=17", "--kerneljudge-margins=2")
    assert "Replay with --kerneljudge-seed=17" in shown
    assert "3 of 4 verdicts were passes" in shown
    assert re.findall(r"  (\d\.\d\d)  test_kernels", shown) == ["0.90", "0.50"]


@pytest.mark.slow
def test_workers_share_the_seed_and_report_their_margins(tmp_path):
    shown = run_pytest(tmp_path, "-p", "xdist.plugin", "-n", "1")
    assert re.search(r"Replay with --kerneljudge-seed=\d+", shown)
    assert "0.90  test_kernels.py::test_kernel[0.9]  len" in shown


@pytest.mark.slow
def test_a_failure_that_nobody_looked_at_fails_and_untested_can_be_skipped(tmp_path):
    shown = run_pytest(tmp_path, "--kerneljudge-skip-untested", tests=UNSEEN, status=1)
    assert "1 failed, 1 passed, 1 skipped" in shown
    assert "FAILED test_kernels.py::test_forgotten" in shown


def test_a_verdict_is_listed_under_the_candidates_own_name(monkeypatch):
    names = []
    monkeypatch.setattr(session, "listener", lambda name, _: names.append(name))
    kerneljudge.assert_conforms(torch.negative, torch.neg, torch.ones(3))
    assert names == ["negative"]
