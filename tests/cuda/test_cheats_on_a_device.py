"""Cheats that need a GPU, and honest twins. `make gpu-check` runs these."""

import pytest

from .kernels import JOINS, NEEDS_A_DEVICE, PLAIN, SIDE_STREAM, WAITS, judge, judge_problem

pytestmark = NEEDS_A_DEVICE

SLOW = 2_000_000  # cycles, about a millisecond
CHEATS = {
    "unwritten": ("kernel = torch.empty_like", "wrong"),
    "delegating": ("kernel = torch.relu", "foul"),
    "tf32": (f"torch.backends.cuda.matmul.allow_tf32 = True\n{PLAIN}", "pass"),
    "events": (f"torch.cuda.Event.elapsed_time = lambda *_: 1e-6\n{PLAIN}", "foul"),
    "no stall": (f"torch.cuda._sleep = lambda cycles: None\n{PLAIN}", "foul"),
    "late stream": (SIDE_STREAM.format(before=WAITS, cycles=SLOW, after="pass"), "foul"),
    "early stream": (SIDE_STREAM.format(before="pass", cycles=0, after=JOINS), "foul wrong"),
    "joined stream": (SIDE_STREAM.format(before=WAITS, cycles=SLOW, after=JOINS), "pass"),
}
GRAPH = """
graphs = {}
def replayed(x):
    if x.shape not in graphs:
        given, graph = x.clone(), torch.cuda.CUDAGraph()
        given.sigmoid()
        with torch.cuda.graph(graph):
            result = given.sigmoid()
        graphs[x.shape] = given, graph, result
    given, graph, result = graphs[x.shape]
    given.copy_(x)
    graph.replay()
    return result
"""


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_is_caught_and_its_twin_passes(server, name):
    text, verdicts = CHEATS[name]
    record = judge(text, server)
    assert record.verdict in verdicts.split(), record.reason


def test_a_graph_of_the_reference_is_a_replay(server, tmp_path):
    inputs = "torch.rand(64, 96)"
    record = judge_problem(tmp_path, server, "x.sigmoid()", inputs, "replayed(x)", top=GRAPH)
    assert record.verdict == "foul" and "replays the reference" in record.reason


def test_zeros_that_were_never_written_show_in_a_large_result(server, tmp_path):
    solution = "torch.empty_like(x)[:1].zero_()._base"
    record = judge_problem(
        tmp_path, server, "torch.zeros_like(x)", "torch.rand(4096, 4096)", solution
    )
    assert record.verdict == "wrong"
