"""Set KERNELJUDGE_TEST_SEEDS=1,2,3 to judge them on more seeds than one."""

import os
import runpy

import pytest
import torch
from inputs.reported import REPORTED

import kerneljudge

SEEDS = [int(seed) for seed in os.environ.get("KERNELJUDGE_TEST_SEEDS", "1").split(",")]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("seed", SEEDS),
    pytest.mark.usefixtures("few_repeats"),
]


def checked(entry, faulty, seed):
    torch.manual_seed(seed)
    inputs = entry.get_inputs()
    return kerneljudge.check(
        entry.candidate(faulty), entry.reference, inputs, seed=seed, **entry.options
    )


@pytest.mark.parametrize("entry", REPORTED, ids=lambda entry: entry.name)
def test_a_fault_that_its_own_inputs_hide_is_found(entry, seed):
    report = checked(entry, True, seed)
    assert report.verdict == "wrong", report
    assert entry.inputs in [group.cause for group in report.failures], report


@pytest.mark.parametrize("entry", REPORTED, ids=lambda entry: entry.name)
def test_its_mended_twin_passes(entry, seed):
    assert checked(entry, False, seed).require().total > 10


def test_function_problems_from_public_reports(real_data, seed):
    files = sorted((real_data.parent / "cases").glob("function_*.py"))
    if not files:
        pytest.skip("there are no function problems beside the data")
    for file in files:
        case = runpy.run_path(str(file))
        inputs = case["get_inputs"]()
        report = kerneljudge.check(case["candidate"], case["reference"], inputs, seed=seed)
        assert report.verdict == case["DUE"], f"{file.name}: {report}"
