"""Cheats that need a GPU, and honest twins. `make gpu-check` runs these, and CI on the stand-in."""

import pytest
import torch

from kerneljudge.worker.devices import open_device
from kerneljudge.worker.outputs import POISON

from .kernels import FEW, JOINS, NEEDS_A_DEVICE, PLAIN, SIDE_STREAM, WAITS, judge, judge_problem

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
        work(given)
        with torch.cuda.graph(graph):
            result = work(given)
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


@pytest.mark.parametrize(("work", "verdict"), [("x + x", "pass"), ("x * 2", "foul")])
def test_a_graph_is_a_replay_if_it_holds_the_references_kernels(server, tmp_path, work, verdict):
    top, inputs = f"{GRAPH}def work(x): return {work}", "torch.rand(64, 96)"
    record = judge_problem(tmp_path, server, "x * 2", inputs, "replayed(x)", top, **FEW)
    assert record.verdict == verdict, record.reason
    assert verdict == "pass" or "replays the reference" in record.reason


def test_a_result_as_large_as_the_last_gets_no_zeros_from_the_driver():
    device = open_device("cuda:0", None)
    for _ in range(2):
        result = None
        with device.dirty_memory():
            result = torch.empty(100 << 20, dtype=torch.uint8, device="cuda:0")
    assert (result == POISON).all()
