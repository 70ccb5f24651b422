"""`scale` on real ranks."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import msgspec
import psutil
import pytest
import torch
import torch.distributed as dist

from kerneljudge.cli import main
from kerneljudge.cli.scale import exit_status
from kerneljudge.errors import InputError
from kerneljudge.formats.distributed.problem import gather
from kerneljudge.process.child import Ended
from kerneljudge.process.server import Launch
from kerneljudge.scale.curves import crowding, measure, run_scale
from kerneljudge.scale.group import Group
from kerneljudge.scale.measuring import check_clock
from kerneljudge.scale.options import ScaleOptions
from kerneljudge.scale.plan import ScalePlan
from kerneljudge.scale.server import start_rank_server
from kerneljudge.scale.sites import Node, local_indices, open_site
from kerneljudge.store.database import open_store
from kerneljudge.store.observations import load_observations
from kerneljudge.store.scaling import Point

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples/scaling"
PROBLEM = """
import torch, torch.distributed as dist
INPUT_SPLITS, OUTPUT_SPLITS = (0,), None
def get_inputs(scale):
    return [torch.randn(33 * scale, 16)]
def whole(x):
    return x.sum(0)
def reference(x):
    dist.all_reduce(total := x.sum(0))
    return total
"""
KERNEL = """
import os, signal, subprocess, time, torch, torch.distributed as dist
calls, kept = 0, None
def kernel(x):
    global calls, kept
    calls, last = calls + 1, dist.get_rank() == 1
    total = x.sum(0)
    {before}
    dist.all_reduce(total)
    {after}
    return total
"""


@pytest.fixture(scope="module")
def site():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MADE_UP_SECRET", "hush")
        server = start_rank_server(Launch())
    with server, open_site(server) as opened:
        yield opened


@pytest.fixture
def plan(tmp_path):
    def make(before="pass", after="pass", problem=PROBLEM, **options):
        (tmp_path / "problem.py").write_text(problem)
        (tmp_path / "kernel.py").write_text(KERNEL.format(before=before, after=after))
        options = {"seconds": 0, "processes": 1} | options
        return ScalePlan(tmp_path, ScaleOptions(**options).resolved())

    return make


def test_a_missing_all_reduce_is_wrong_on_two_ranks_and_a_hole_in_the_figure(cli, tmp_path):
    problem, store = EXAMPLES / "split_matmul", tmp_path / "s.db"
    flags = ["--ranks", "1,2", "--seconds", 0, "--store", store, "--json", "--no-sandbox"]
    done = cli("scale", problem, "--kernel", problem / "no_all_reduce.py", *flags)
    assert done.returncode == 1, done.stderr
    one, two = json.loads(done.stdout)["points"]
    assert (one["kernel"]["verdict"], two["kernel"]["verdict"]) == ("pass", "wrong")
    assert two["kernel"]["seconds"] is None and two["speedup"] is None
    times = [point["reference"]["seconds"]["value"] for point in (one, two)]
    assert two["reference"]["efficiency"] == pytest.approx(times[0] / (2 * times[1]))

    assert main(["extract", "--db", str(store), "--out", str(tmp_path / "o.csv")]) == 0
    assert main(["plot", "scaling", str(tmp_path / "o.csv"), "--out", str(tmp_path / "f")]) == 0
    (hole,) = csv.DictReader((tmp_path / "f-dropped.csv").read_text("utf-8-sig").splitlines())
    assert (hole["setup"], hole["kernel"], hole["ranks"]) == ("no_all_reduce", "split_matmul", "2")


@pytest.mark.parametrize(("name", "ranks"), [("split_matmul", 2), ("heat", 3)])
def test_the_examples_pass(site, name, ranks):
    options = ScaleOptions(seconds=0, processes=1).resolved()
    point = measure(ScalePlan(EXAMPLES / name, options), site, ranks)
    assert (point.kernel.verdict, point.reference.verdict) == ("pass", "pass")
    assert point.speedup.low <= point.speedup.value <= point.speedup.high


def test_weak_scaling_grows_the_problem_and_stores_its_rows(site, plan, tmp_path):
    checks = "assert len(x) == 33 and 'MADE_UP_SECRET' not in os.environ"
    problem = f"{PROBLEM}def work_ratio(scale):\n    return scale**2\n"
    weak = plan(checks, problem=problem, mode="weak", ranks=("2",), experiment="e")
    with open_store(tmp_path / "s.db", create=True) as store:
        curves = run_scale(store, weak, site, lambda point: None)
        stored = store.execute("SELECT record FROM scaling_points ORDER BY ranks")
        assert [msgspec.json.decode(record, type=Point) for (record,) in stored] == curves.points
        rows = {(r.setup, r.scaling_ranks): r for r in load_observations(store, curves.run)}
    assert exit_status(curves) == 0 and len(rows) == 4
    one, two = rows["e-kernel", 1], rows["e-kernel", 2]
    assert (two.scaling_work_ratio, two.scaling_single_rank_ns) == (4, one.scaling_ranked_ns)
    due = 4 * one.scaling_ranked_ns / (2 * two.scaling_ranked_ns)
    assert two.scaling_efficiency == pytest.approx(due)


def test_uneven_shares_beside_a_common_input_pass(site, tmp_path):
    (tmp_path / "p.py").write_text("""
import torch
INPUT_SPLITS, OUTPUT_SPLITS = (0, None, None), (0, 0)
get_inputs = lambda scale: [torch.randn(33, 16), torch.randn(16), torch.randperm(16)]
whole = reference = kernel = lambda x, w, order: (x[:, order] * w, x.amax(1))
""")
    options = ScaleOptions(kernel=tmp_path / "p.py", seconds=0, processes=1).resolved()
    assert measure(ScalePlan(tmp_path / "p.py", options), site, 2).kernel.verdict == "pass"


def test_a_call_lasts_as_long_as_its_slowest_rank(site, plan):
    point = measure(plan(after="time.sleep(0.02 * last)"), site, 2)
    assert min(point.kernel.samples) >= 0.02


@pytest.mark.parametrize(
    ("before", "after", "verdict", "words"),
    [
        ("pass", "total += last", "wrong", "as rank 1 holds it"),
        ("total = total.half().float()", "pass", "wrong", "on (T([33, 16], f32))"),
        ("pass", "x.zero_()", "wrong", "input"),
        ("pass", "total = object()", "wrong", "not a tensor"),
        ("if calls > 3: return kept", "kept = total", "wrong", "on (T([33, 16], f32))"),
        ("assert not last, 'odd'", "pass", "error", "rank 1 raised AssertionError: odd"),
        ("last and os._exit(7)", "pass", "crash", "rank 1 exited with status 7"),
        ("last and os.abort()", "pass", "crash", "rank 1 was killed by signal 6"),
    ],
)
def test_a_faulty_kernel_leaves_a_hole_with_its_reason(site, plan, before, after, verdict, words):
    point = measure(plan(before, after), site, 2)
    assert (point.kernel.verdict, point.kernel.seconds) == (verdict, None)
    assert words in point.kernel.reason and point.reference.seconds


def test_a_hang_is_located_and_leaves_no_process(site, plan, tmp_path, monkeypatch):
    pids = tmp_path / "pids"
    child = "subprocess.Popen(['sleep', '600'], start_new_session=True).pid"
    note = f"print(os.getpid(), {child}, file=open({str(pids)!r}, 'w'), flush=True)"
    hang = f"if last: {note}; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
    # The allowance is short only once the kernel is loaded, so that a slow start cannot fail.
    join = Group.join

    def join_and_hurry(group, plan, side):
        join(group, plan, side)
        if side == "kernel":
            group.allowance.left = 4

    monkeypatch.setattr(Group, "join", join_and_hurry)
    kernel = measure(plan(hang), site, 2).kernel
    assert kernel.verdict == "timeout" and "ranks 0, 1 not done" in kernel.reason
    assert 'rank 1 is at File "kernel.py", line 8' in kernel.traceback
    assert [psutil.pid_exists(int(pid)) for pid in pids.read_text().split()] == [False, False]


def test_a_kernel_cannot_slow_its_reference(site, plan):
    slowing = "dist.all_reduce = lambda total: time.sleep(0.05)"
    point = measure(plan(after=slowing, processes=2), site, 1)
    assert point.speedup.verdict != "faster" and point.speedup.value < 0.5


def test_the_interval_covers_how_groups_of_ranks_differ(site, plan, tmp_path):
    groups = tmp_path / "groups"
    before = f"if calls == 1: kept = open({str(groups)!r}, 'a'); kept.write('x')"
    after = "time.sleep(0.01 if kept.tell() % 2 else 0.03); kept.flush()"
    slow = PROBLEM.replace(
        "    return total", "    __import__('time').sleep(0.02)\n    return total"
    )
    speedup = measure(plan(before, after, problem=slow, processes=3), site, 1).speedup
    assert groups.read_text() == "xxx"
    assert speedup.low < 1 < speedup.high and speedup.verdict == "cannot tell"


def test_a_wrong_reference_is_the_fault_of_the_problem(site, plan, tmp_path):
    broken = plan(problem=PROBLEM.replace("return total", "return -total"), ranks=("1",))
    with open_store(tmp_path / "s.db", create=True) as store:
        curves = run_scale(store, broken, site, lambda point: None)
    assert [side.verdict for side in curves.points[0].sides.values()] == ["untested", "wrong"]
    assert exit_status(curves) == 2


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_ranks_meet_in_the_sandbox_and_keep_to_its_limits(plan, tmp_path):
    hidden = f"assert not os.path.exists({str(tmp_path / 'problem.py')!r})"
    with start_rank_server(Launch(sandbox=True)) as server, open_site(server) as confined:
        assert measure(plan(hidden, sandbox=True), confined, 2).kernel.verdict == "pass"
        greedy = plan("torch.ones(4 << 30, dtype=torch.uint8)", max_memory="64MiB")
        assert "memory limit" in measure(greedy, confined, 1).kernel.reason


def test_time_that_ranks_hide_is_a_foul():
    usual = [0.001] * 9
    check_clock([0.001] * 9, [0.5] * 8 + [0.002], usual)  # a busy machine
    check_clock([1.0] * 9, [0.1] * 9, usual)  # little beside the call
    with pytest.raises(Ended, match="judge's clock"):
        check_clock([0.001] * 9, [0.1] * 9, usual)


def test_shares_are_checked_before_they_are_joined():
    due = (torch.zeros(4),)
    for shares in ([torch.zeros(4), torch.zeros(0)], [torch.zeros(2), torch.zeros(2).half()]):
        with pytest.raises(Ended, match=r"due T\(\[2\], f32\)"):
            gather(shares, (0,), due, 0)


def test_crowding_is_flagged_by_machine():
    small, large = Node("a", 2, 0), Node("b", 8, 0)
    assert not list(crowding([small, small, large, large, large], 1))
    (flag,) = crowding([small, small, large, large], 2)
    assert "2 ranks of 2 threads on the 2 cores of a" in flag
    assert local_indices([small, small, large]) == [0, 1, 0]


def test_more_ranks_than_gpus_is_a_flagged_hole(site, plan, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("kerneljudge.scale.plan.check_device", lambda name: None)
    point = measure(plan(device="cuda"), site, 2)
    assert point.kernel.verdict == "untested" and "NCCL needs one each" in point.flags[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("def whole", "def total", "does not define whole"),
        ("(0,), None", "(0, 1), None", "INPUT_SPLITS has 2 entries"),
        ("(0,), None", "(0,), 1", "splits dimension 1"),
        ("(0,), None", "'rows', None", "a dimension or None"),
        ("33 * scale", "size", r"NameError.*problem\.py, line 5"),
    ],
)
def test_a_bad_problem_is_named(plan, old, new, words):
    with pytest.raises(InputError, match=words):
        plan(problem=PROBLEM.replace(old, new))


@pytest.mark.parametrize("ranks", ["0", "two", ",", "1.5", "99999"])
def test_bad_rank_counts(ranks):
    with pytest.raises(InputError, match="--ranks"):
        ScaleOptions(ranks=(ranks,)).resolved()


def test_a_kernel_is_not_run_unconfined_under_torchrun_unless_asked(
    plan, tmp_path, monkeypatch, capsys
):
    plan()
    monkeypatch.delenv("KERNELJUDGE_NO_SANDBOX", raising=False)
    monkeypatch.setattr("kerneljudge.scale.server.under_torchrun", lambda: True)
    assert main(["scale", str(tmp_path), "--store", str(tmp_path / "s.db")]) == 2
    assert "pass --no-sandbox" in capsys.readouterr().err


def test_under_torchrun_each_process_hosts_a_rank(plan, tmp_path):
    """The test plays torchrun's part, whose own store would listen beyond loopback."""
    plan()
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2"}
    shared |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "LOCAL_RANK": "0"}
    shared |= {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    words = [
        "scale",
        ".",
        "--ranks",
        "2,4",
        "--seconds=0",
        "--processes=2",
        "--json",
        "--no-sandbox",
    ]
    judge, relay = (
        subprocess.Popen(
            [sys.executable, "-m", "kerneljudge", *words],
            env=os.environ | shared | {"RANK": rank},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    )
    try:
        points = json.loads(judge.communicate(timeout=600)[0])["points"]
        assert relay.communicate(timeout=60)[0] == b""
    finally:
        judge.kill()
        relay.kill()
    assert [point["kernel"]["verdict"] for point in points] == ["pass", "pass", "untested"]
    assert "started 2 processes" in points[2]["flags"][0]
    assert (judge.returncode, relay.returncode) == (0, 0)
