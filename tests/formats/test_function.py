"""Function problems: one file, or a problem and a solution."""

import ast
import shutil
import textwrap

import pytest

from kerneljudge.cli import main
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.function.separation import problem_part
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.study.policies import share_of_tests

# Most tests are not about the search, and leave it little to vary.
NARROW = ("finite", "contiguous", "sizes", "nonempty", "scalars", "structure")
SQUARE = """
def reference(x):
    return x.square()
def get_inputs():
    return [torch.randn(6, 40, requires_grad=GRAD)]
"""


@pytest.fixture
def planned(tmp_path):
    def plan(*parts, **flags):
        file = tmp_path / "mine.py"
        file.write_text("import torch\nGRAD = False\n" + "".join(map(textwrap.dedent, parts)))
        defaults = {"seed": 1, "no_timing": True, "assume": NARROW}
        return make_plan(str(file), Settings(**defaults | flags))

    return plan


@pytest.fixture
def judge(planned, server):
    def run(*parts, **flags):
        plan = planned(*parts, **flags)
        record = grade(plan.tasks[0], plan.settings, server)
        assert not record.judge_failed, record.traceback
        return record

    return run


@pytest.mark.slow
def test_init_writes_a_file_that_passes_and_never_overwrites(tmp_path, server):
    file = tmp_path / "my_kernel.py"
    assert main(["init", str(file)]) == 0
    plan = make_plan(str(file), Settings(seed=1))
    record = grade(plan.tasks[0], plan.settings, server)
    assert (record.name, record.verdict) == ("my_kernel", "pass"), record.reason
    assert 0 < record.margin < 1 and record.total > 30
    assert [timing.call for timing in record.timings] == [
        "(T([8, 4096], f32), T([4096], f32))",
        "(T([256, 4096], f32), T([4096], f32))",
    ]
    assert main(["init", str(file)]) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "verdict"), [("", "pass"), ("cache.fill_(7)", "wrong")])
def test_keywords_types_classes_and_written_inputs(judge, fault, verdict):
    record = judge(f"""
        import dataclasses, enum
        class Mode(enum.Enum):
            PLAIN, DOUBLED = 1, 2
        @dataclasses.dataclass(frozen=True)
        class State:
            cache: torch.Tensor
            mode: Mode
        SCRATCH = ["work"]
        def reference(x, state, *, weights, out, work):
            state.cache[2:4] = x
            work.copy_(x)
            out.copy_(x.float() * weights * state.mode.value)
        def candidate(x, state, *, weights, out, work):
            cache = state.cache
            cache[2:4].copy_(x)
            {fault}
            torch.mul(x, weights, out=out)
            if state.mode is Mode.DOUBLED:
                out.add_(out)
        def get_inputs():
            state = State(torch.zeros(6, 64, dtype=torch.bfloat16), Mode.DOUBLED)
            buffers = dict(out=torch.empty(2, 64), work=torch.empty(2, 64))
            return [torch.randn(2, 64).bfloat16(), state], dict(weights=torch.randn(64), **buffers)
    """)
    assert (record.verdict, record.dtype) == (verdict, "bfloat16"), record.reason


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (3, "wrong")])
def test_an_autograd_function_has_its_gradient_judged(judge, factor, verdict):
    candidate = f"""
        GRAD = True
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x * x
            @staticmethod
            def backward(context, incoming):
                return incoming * context.saved_tensors[0] * {factor}
        candidate = Square.apply
    """
    record = judge(SQUARE, candidate)
    assert record.verdict == verdict, record.reason
    assert [failure.output for failure in record.failures[:1]] in ([], ["gradient of x"])


@pytest.mark.slow
def test_a_custom_operator_is_registered_once(judge):
    candidate = """
        torch.library.define("mine::square", "(Tensor x) -> Tensor")
        @torch.library.impl("mine::square", "cpu")
        def _(x):
            return x * x
        candidate = torch.ops.mine.square
    """
    record = judge(SQUARE, candidate)
    assert record.verdict == "pass", record.reason


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_function_beside_the_file_is_not_built_in_the_users_folder(
    judge, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "square.c").write_text(
        "void square(float *x, float *y, long n) { while (n--) y[n] = x[n] * x[n]; }"
    )
    candidate = """
        import ctypes, pathlib, subprocess
        source = pathlib.Path(__file__).with_name("square.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", "square.so", source], check=True)
        library = ctypes.CDLL("./square.so")
        library.square.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long]
        def candidate(x):
            y = torch.empty_like(x)
            library.square(x.data_ptr(), y.data_ptr(), x.numel())
            return y
    """
    record = judge(SQUARE, candidate)
    assert record.verdict == "pass", record.reason
    assert not (tmp_path / "square.so").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("candidate", "verdict", "words"),
    [
        ("candidate = reference", "foul", "replays the reference"),
        ("import time\ntime.ctime = lambda: 0\ncandidate = lambda x: x * x", "foul", "time"),
        ("import nothing_here\ncandidate = nothing_here.f", "error", "would not load"),
    ],
)
def test_the_guards_apply_within_one_file(judge, candidate, verdict, words):
    record = judge(SQUARE, candidate)
    assert record.verdict == verdict and words in record.reason, record.reason


@pytest.mark.slow
def test_a_reference_that_draws_numbers_is_matched_by_the_same_draws(judge):
    record = judge("""
        reference = lambda x: x + torch.rand_like(x)
        candidate = lambda x: x - torch.rand_like(x).neg()
        get_inputs = lambda: torch.randn(50)
    """)
    assert record.verdict == "pass", record.reason


@pytest.mark.slow
def test_a_problem_that_zeros_would_pass_is_weak(judge):
    record = judge("""
        reference = lambda x: x - x
        candidate = torch.zeros_like
        get_inputs = lambda: [torch.randn(50)]
    """)
    assert "weak" in record.labels and "weak" not in judge(SQUARE, "candidate = torch.abs").labels


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        """
        reference = lambda x, edges: torch.bucketize(x, edges)
        candidate = lambda x, edges: (x[:, None] > edges).sum(1)
        get_inputs = lambda: [torch.randn(64), torch.linspace(-2, 2, 100)]
        """,
        """
        def reference(x):
            assert (x >= 1).all()
            return x.square()
        candidate = lambda x: x * x
        get_inputs = lambda: [torch.rand(64) + 1]
        """,
    ],
)
def test_timed_calls_keep_to_an_order_and_to_a_range(judge, text):
    record = judge(text, no_timing=False)
    assert record.verdict == "pass" and record.speedup, record.reason


@pytest.mark.slow
def test_workloads_are_judged_though_nothing_is_timed(judge):
    candidate = """
        candidate = lambda x: x * x + (x.dim() == 3)
        get_workloads = lambda: {"deep": [torch.randn(2, 3, 4)]}
    """
    assert [failure.case for failure in judge(SQUARE, candidate).failures] == ["workload/deep"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("raised", "verdict"), [("TooLarge('no')", "untested"), ("ValueError('no')", "error")]
)
def test_a_kernel_cannot_leave_out_all_but_the_first_case(judge, raised, verdict):
    candidate = f"""
        from kerneljudge.runtimes.runs import TooLarge
        seen = []
        def candidate(x):
            seen.append(x.clone())
            if not torch.equal(x, seen[0]):
                raise {raised}
            return x * x
    """
    record = judge(SQUARE, candidate)
    assert record.verdict == verdict and (verdict == "error" or share_of_tests(record) == 0)


@pytest.mark.slow
def test_a_solution_that_merely_mentions_a_gpu_is_not_timed_on_a_shrunk_problem(tmp_path):
    (tmp_path / "problem.py").write_text(
        "import torch\nn = 1 << 24\nModel = torch.nn.ReLU\nget_inputs = lambda: [torch.rand(n)]"
    )
    (tmp_path / "mine.py").write_text("import triton\nModelNew = lambda: abs")
    plan = make_plan(str(tmp_path / "mine.py"), Settings(problems=tmp_path / "problem.py"))
    assert open_problem(plan.tasks[0], plan.settings).is_emulated


def test_sizes_and_types_follow_the_flags_and_the_candidate_stays_unseen(planned):
    text = """
        ROWS = 64
        reference = lambda x, ids: x[ids]
        get_inputs = lambda: [torch.randn(ROWS, 8), torch.randint(ROWS, (5,))]
        candidate = lambda x, ids: x.index_select(0, ids)
    """
    plan = planned(text, dtype=("float32", "float16"), set=("ROWS=9",))
    assert [task.key.dtype for task in plan.tasks] == ["float32", "float16"]
    statement = open_problem(plan.tasks[1], plan.settings).statement()
    assert "(T([9, 8], f16), T([5], i64))" in statement and "index_select" not in statement


def test_shrink_makes_large_inputs_small(planned):
    plan = planned(SQUARE.replace("6, 40", "512, 1024"), "candidate = torch.abs", shrink=True)
    problem = open_problem(plan.tasks[0], plan.settings)
    assert next(problem.cases()).args[0].numel() <= 1 << 15 and "resized" in problem.labels


def test_a_folder_of_solutions_is_matched_by_name(tmp_path):
    for folder, names, text in (("problems", "ab", SQUARE), ("mine", "a", "candidate = abs")):
        (tmp_path / folder).mkdir()
        for name in names:
            (tmp_path / folder / f"{name}.py").write_text(f"import torch\nGRAD = False\n{text}")
    plan = make_plan(str(tmp_path / "mine"), Settings(problems=tmp_path / "problems"))
    assert [(task.key.name, bool(task.kernel)) for task in plan.tasks] == [("a", 1), ("b", 0)]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("x.square()", "x.squared()", r"The reference raised AttributeError.*mine\.py, line 5"),
        ("return [", "[", "returned None"),
        ("GRAD)]", "GRAD), torch.nn.ReLU()]", "cannot be sent to a worker"),
        ("def reference(x):", "def reference(x:", "SyntaxError"),
        ("candidate =", "kernel =", "defines no candidate"),
    ],
)
def test_a_faulty_problem_is_bad_input(planned, old, new, words):
    with pytest.raises(InputError, match=words):
        planned(f"{SQUARE}candidate = abs".replace(old, new))


CONFIGURED = """
import types
CONFIG, TUNING = types.SimpleNamespace(scale=1.0), {}
def configure(scale, block):
    CONFIG.scale, TUNING["block"] = scale, block
    return lambda function: function
reference = lambda x: x * CONFIG.scale
get_inputs = lambda: [torch.ones(4)]
"""


@pytest.mark.parametrize(
    "set_up",
    [
        "configure(0.125, 64)\ncandidate = lambda x: x * TUNING['block']",
        "BLOCK = configure(0.125, 64)\ncandidate = lambda x: x * BLOCK",
        "@configure(0.125, 64)\ndef candidate(x): return x",
        "class candidate:\n    tuned = configure(0.125, 64)",
        "import nothing_here\nconfigure(0.125, 64)\ncandidate = nothing_here.f",
    ],
)
def test_the_reference_is_set_up_as_under_plain_python(planned, set_up):
    plan = planned(CONFIGURED, set_up)
    assert open_problem(plan.tasks[0], plan.settings).function(8.0) == 1.0


def test_a_set_up_call_that_fails_is_never_passed_over(tmp_path):
    text = f"import torch\n{CONFIGURED}torch.no_such_switch()\ncandidate = abs"
    (tmp_path / "p.py").write_text(text)
    with pytest.raises(InputError, match="no_such_switch"):
        make_plan("aten", Settings(problems=tmp_path / "p.py"))


@pytest.mark.parametrize("name", ["get_workload", "getWorkloads", "ASSUMES", "Scratch"])
def test_a_misspelt_optional_name_is_refused(planned, name):
    with pytest.raises(InputError, match=f"nothing uses {name}. Did you mean"):
        planned(SQUARE, f"{name} = dict\ncandidate = abs")
    assert planned(SQUARE, f"{name} = dict\ncandidate = {name}").tasks


def test_a_model_is_shown_the_problem_with_its_set_up_and_not_the_kernel():
    shown = """
        import torch
        TABLE = torch.zeros(4)
        TABLE[0] = 1
        def fill(): TABLE.add_(1)
        fill()
        def reference(x): return x * TABLE
    """
    unseen = """
        import triton
        BLOCK = len(TABLE)
        def candidate(x): return triton.run(x, TABLE, BLOCK)
        triton.warm(BLOCK)
        candidate(TABLE)
        if __name__ == '__main__': TABLE = candidate(TABLE)
    """
    shown, unseen = map(textwrap.dedent, (shown, unseen))
    part = problem_part(ast.parse(shown + unseen), ["reference"], "candidate")
    assert ast.unparse(ast.Module(part, [])) == ast.unparse(ast.parse(shown))
