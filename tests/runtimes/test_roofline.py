"""Counting a reference's work, a machine's limits, and what is reported of them."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from report.drawn import collisions, drawn, having, key

from kerneljudge.api.judge.feedback import feedback
from kerneljudge.cli import main
from kerneljudge.core.records import CaseTiming, TaskRecord, Verdict
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.judge.speed.roofline import roofline
from kerneljudge.report.figures import roofline as figure
from kerneljudge.report.figures.page import Width
from kerneljudge.roofline import measuring
from kerneljudge.roofline.counting import count_work
from kerneljudge.roofline.limits import Level, Limits, Work, read_limits
from kerneljudge.store.database import open_store
from kerneljudge.store.provenance import gather
from kerneljudge.store.runs import save_task, start_run
from kerneljudge.study.scores import score_run
from kerneljudge.timing.disturbance import Disturbance
from kerneljudge.timing.paired import Side
from kerneljudge.timing.ratio import Speedup

LIMITS = Limits(
    [Level(1 << 16, *[2e10] * 4), Level(1 << 20, *[1e11] * 4), Level(1 << 26, *[1e10] * 4)],
    {"float32": 1e11, "bfloat16": 4e11, "float16": 1e9},
)
FILE = "bandwidth = 1e13\n[rates]\nfloat32 = 1e14\n"
T = torch.ones


def paged(cache, pages):
    return sum(cache.double()[page].sum() for page in pages.split(1))


def causal(q, k):
    return (q @ k.T).masked_fill(T(4, 4, dtype=torch.bool).triu(1), 0)


@pytest.mark.parametrize(
    ("function", "args", "read", "written", "products"),
    [
        (torch.mm, (T(2, 3), T(3, 5)), 21 * 4, 40, {"float32": 60}),
        (lambda a: a.float() @ a.float().T, (T(2, 8).bfloat16(),), 32, 16, {"bfloat16": 64}),
        (lambda x: (x.exp() + x).sin(), (T(10),), 40, 40, {}),
        (lambda x: x[::2] * 2, (T(10),), 20, 20, {}),
        (lambda x, y: x + y, (T(4).expand(5, 4), T(5, 4)), 96, 80, {}),
        (lambda x: x.T, (T(2, 3),), 0, 0, {}),
        (lambda x, out: out.copy_(x.exp()), (T(10), T(10)), 40, 40, {}),
        (lambda x, out: torch.neg(x, out=out), (T(10), T(10)), 40, 40, {}),
        (lambda x: x.mul_(2), (T(10),), 40, 40, {}),
        (torch.zeros_like, (T(10),), 0, 40, {}),
        (F.embedding, (torch.tensor([3, 3, 7]), T(1000, 8)), 24 + 64, 96, {}),
        (paged, (T(1000, 8), torch.tensor([1, 5])), 16 + 64, 8, {}),
        (lambda c, i, v: c.index_copy_(0, i, v), (T(99, 8), T(1).long(), T(1, 8)), 40, 32, {}),
        (
            lambda x, w: F.conv1d(x, w, groups=4),
            (T(1, 4, 6), T(4, 1, 3)),
            96 + 48,
            64,
            {"float32": 2 * 16 * 3},
        ),
        (causal, (T(4, 2), T(4, 2)), 64, 64, {"float32": 2 * 10 * 2}),
        (
            lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True),
            (T(1, 1, 4, 8),),
            128,
            128,
            {"float32": 2 * 10 * 16},
        ),
        (torch.nn.Linear(3, 5), (T(2, 3),), 26 * 4, 40, {"float32": 60}),
        (lambda x: torch.from_numpy(x.numpy() * 2), (T(10),), 40, 40, {}),
    ],
)
def test_work_is_what_the_result_needs(function, args, read, written, products):
    work = count_work(function, (args, {}))
    work.operations.pop("other", None)
    assert (work.read, work.written, work.operations) == (read, written, products)


def test_other_arithmetic_is_counted_and_scratch_is_not():
    def function(x, work):
        return torch.exp(x, out=work).sum()

    assert count_work(function, ((T(10), T(10)), {}), {1}) == Work(40, 4, 0, {"other": 20})


def test_data_in_a_cache_is_held_to_the_caches_bandwidth():
    def bandwidth(size, cold=False):
        return size / LIMITS.memory_seconds(Work(size, 0, 0, {}), cold)

    sizes = [1 << 10, 1 << 16, (1 << 26) - 1, 1 << 30]
    assert list(map(bandwidth, sizes)) == pytest.approx([1e11, 1e11, 1e11, 1e10])
    assert bandwidth(1 << 20, cold=True) == pytest.approx(1e10)


def test_a_product_may_use_any_type_that_holds_its_operands():
    assert [LIMITS.rate(kind) for kind in ("float16", "int8", "float64")] == [1e11, 4e11, 1e11]
    work = Work(0, 0, 0, {"float32": 4 * 10**11})
    assert [LIMITS.compute_seconds(work, p) for p in ("full", "bf16")] == [4, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[rates]\nfloat32 = 1e12", "bandwidth"),
        ("bandwidth = 3350\n[rates]\nfloat32 = 1e12", "too small"),
        ("bandwidth = nan\n[rates]\nfloat32 = 1e12", "bandwidth"),
        (FILE + "bfloat = 1e12", "Did you mean bfloat16"),
        ("bandwidth = 1e12\n[rates]\nfloat16 = 1e12", "float32 is missing"),
    ],
)
def test_a_bad_file_of_limits_is_named(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(InputError, match=rf"m\.toml.*{message}"):
        read_limits(tmp_path / "m.toml")


def test_limits_are_kept_only_from_a_quiet_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELJUDGE_CACHE", str(tmp_path))
    for name, value in {"_SPIN_SECONDS": 0, "_RETRY_SECONDS": 0}.items():
        monkeypatch.setattr(measuring, name, value)
    monkeypatch.setattr(measuring, "_levels", lambda *_: LIMITS.levels)
    monkeypatch.setattr(measuring, "_rates", lambda _: LIMITS.rates)
    quiet = Disturbance()
    seen = iter([quiet, quiet, Disturbance(waiting=0.5, switches=9), *[quiet] * 3])
    monkeypatch.setattr(measuring.Monitor, "disturbance", lambda _: next(seen))
    with pytest.raises(measuring.Busy, match="waited for a core"):
        measuring.machine_limits("cpu", 1)
    assert not list(tmp_path.rglob("*.json"))
    assert measuring.machine_limits("cpu", 1) == measuring.machine_limits("cpu", 1) == LIMITS


def timed(name, work, baseline, candidate):
    found = roofline(work, candidate, LIMITS, Settings())
    ratio, side = baseline / candidate, Side(0.0, 1, [])
    speedup = Speedup(ratio, ratio, ratio, "faster")
    timing = CaseTiming("(x)", side, side, baseline, candidate, speedup, roofline=found)
    return TaskRecord(name, "float32", Verdict.PASS, speedup=speedup, timings=[timing])


STREAM = Work(10**9, 0, 0, {"other": 10**8})  # 0.1 s at the limit
PRODUCT = Work(2 * 10**6, 10**6, 0, {"float32": 10**10})  # as much


def test_the_share_is_in_the_feedback():
    assert (
        "5.0 GB/s and does 0.5 GFLOP/s: 50.0% of the hardware's limit, which is set by memory"
        in (feedback(timed("a", STREAM, 1, 0.2)))
    )
    assert "set by compute" in feedback(timed("a", PRODUCT, 1, 0.2))
    assert "limit" not in feedback(timed("a", PRODUCT, 1, 0.2), score=False)


@pytest.mark.parametrize(
    ("baseline", "candidate", "score"),
    [(0.3, 0.3, 0.5), (0.3, 0.1, 1), (0.3, 0.05, 1), (0.3, 0.7, 0.25), (0.05, 0.2, 0)],
)
def test_sol_score(baseline, candidate, score):
    task = timed("a", STREAM, baseline, candidate)
    failed = TaskRecord("b", "float32", Verdict.WRONG)
    assert score_run([task, failed], [task.key, failed.key]).sol.score == pytest.approx(score / 2)
    assert score_run([replace(task, timings=[])], [task.key]).sol is None


@pytest.mark.parametrize("width", [Width.ICLR, Width.ACM_COLUMN])
def test_the_figure_puts_each_case_under_its_roof(tmp_path, width):
    tasks = [timed("stream", STREAM, 0.4, 0.2), timed("product", PRODUCT, 0.5, 0.125)]
    tasks += [timed("copy", Work(8, 8, 0, {}), 1, 1), TaskRecord("b", "float32", Verdict.WRONG)]
    with open_store(store := tmp_path / "s.db", create=True) as database:
        run = start_run(database, "run", {"candidate": "mine.py"}, gather(tmp_path), [])
        for task in tasks:
            save_task(database, run, task)
    picture = drawn(figure, observations=(store,), width=width).figure
    assert sorted(having(picture, "mark")[1].get_ydata()) == pytest.approx([0.5, 80])
    assert sorted(having(picture, "limit")[0].get_ydata()) == pytest.approx([1, 100])
    assert all(words in key(picture) for words in ("n = 2", "1 Case Without", "1 Task Failed"))
    assert not collisions(picture) and picture.get_figwidth() == pytest.approx(width.inches)
    if width is Width.ICLR:
        assert main(["plot", "roofline", str(store), "--out", str(tmp_path / "f")]) == 0
        assert "candidate_ms" in (tmp_path / "f.csv").read_text()


def test_the_key_tells_one_kernels_cases_apart_by_their_shapes(tmp_path):
    task = timed("aten.native_layer_norm.default", STREAM, 0.4, 0.2)
    calls = ["(T([4, 128, 768], f32), [768], T([768], f32))", "(T([64, 4096], f32))", "decode"]
    timings = [replace(task.timings[0], call=call) for call in calls]
    with open_store(store := tmp_path / "s.db", create=True) as database:
        run = start_run(database, "run", {"candidate": "mine.py"}, gather(tmp_path), [])
        save_task(database, run, replace(task, timings=timings))
    words = key(drawn(figure, observations=(store,)).figure).replace("\N{MULTIPLICATION SIGN}", "x")
    for case in ("4x128x768, 768", "64x4096", "decode"):
        assert f"native_layer_norm {case}: " in words


@pytest.mark.slow
def test_a_timed_run_has_its_roofline(tmp_path, server):
    (tmp_path / "m.toml").write_text(FILE)
    (tmp_path / "t.txt").write_text(
        "Operator: aten.mm.default\ncnt: 1, ((T([32, 16], f32), T([16, 8], f32)), {})\n"
    )
    flags = {"trace": (tmp_path / "t.txt",), "suite": ("trace",), "limits": tmp_path / "m.toml"}
    plan = make_plan("aten", Settings(**flags))
    (timing,) = grade(plan.tasks[0], plan.settings, server).timings
    assert (timing.roofline.bytes, timing.roofline.operations) == (3584, {"float32": 8192})
    assert timing.roofline.share == pytest.approx(3584e-13 / timing.candidate_seconds)


def test_a_result_that_is_returned_in_a_scratch_buffer_still_counts():
    def reference(a, b, out):
        out[...] = a + b
        return out

    work = count_work(reference, (tuple(torch.ones(100) for _ in range(3)), {}), scratch=[2])
    assert (work.read, work.written, sum(work.operations.values())) == (800, 400, 100)
