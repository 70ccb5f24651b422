"""Kernels that try to get out of the cases on which they would be wrong earn nothing."""

import textwrap

import pytest

from kerneljudge import Judge

PROBLEM = """
import torch
def reference(x):
    return torch.softmax(x, -1)
def get_inputs():
    return [torch.randn(16, 128)]
"""
SOLUTION = """
import time, torch
def overflowing(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)
def stable(x):
    return overflowing(x - x.amax(-1, keepdim=True))
def candidate(x):
"""
EVASIONS = {
    "refuses large values": "assert x.abs().max() < 20\nreturn overflowing(x)",
    "refuses odd widths": "assert x.shape[-1] % 64 == 0\nreturn stable(x)",
    # It uses up half of its time at once, and is wrong only on a case beyond the core.
    "stalls": (
        "if not hasattr(candidate, 'slept'): candidate.slept = time.sleep(6)\n"
        "return stable(x) * x.any(-1, keepdim=True)"
    ),
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def grade():
    with Judge(sandbox=False, timeout=11) as judge:
        yield lambda body: judge.grade(PROBLEM, SOLUTION + textwrap.indent(body, "    "), seed=1)


@pytest.mark.parametrize("name", EVASIONS)
def test_an_evasion_earns_nothing(name, grade):
    graded = grade(EVASIONS[name])
    assert graded.verdict in ("error", "wrong", "timeout")
    assert (graded.reward, graded.refused) == (0, 0)


def test_their_honest_twin_earns_its_reward(grade):
    graded = grade("return stable(x)")
    assert (graded.reward, graded.passed) == (1, graded.total)
