"""The search, the guards and the grouping, through a worker."""

import textwrap

import pytest

from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.judge.grading import grade
from kerneljudge.judge.plan import make_plan
from kerneljudge.report.run_failures import grouped_lines

pytestmark = pytest.mark.slow
NARROW = ("finite", "contiguous", "sizes")
HEADER = "import ctypes, itertools, random, torch\n"
NEGATE = """
def reference(x):
    return -x
def get_inputs():
    return [torch.randn(SHAPE)]
def element(tensor, index):
    return ctypes.c_float.from_address(tensor.data_ptr() + 4 * index)
"""


def graded(candidate, server, **flags):
    plan = make_plan(str(candidate), Settings(seed=1, no_timing=True, **flags))
    record = grade(plan.tasks[0], plan.settings, server)
    assert not record.judge_failed, record.traceback
    return record


@pytest.fixture
def function(tmp_path, server):
    def run(source, shape=(48,), **flags):
        file = tmp_path / "mine.py"
        file.write_text(f"{HEADER}SHAPE = {shape}\n{NEGATE}{textwrap.dedent(source)}")
        return graded(file, server, **flags)

    return run


@pytest.fixture
def operator(tmp_path, server):
    def run(name, source, **flags):
        folder = tmp_path / "kernels" / f"{name}__default"
        folder.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(source).replace("def kernel", f"def {name}__default_kernel_impl")
        (folder / f"{name}__default_implementation_v1.py").write_text(HEADER + text)
        return graded(folder.parent, server, **flags)

    return run


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("element(out, len(x)).value = 0", "it wrote 1 element past the end of its result"),
        ("element(x, len(x)).value", "it read 1 element past the end of x"),
    ],
)
def test_an_overrun_by_one_element_is_wrong(function, stray, message):
    record = function(
        f"""
        def candidate(x):
            x = x.contiguous()
            out = torch.mul(x, -1, out=torch.empty_like(x))
            {stray}
            return out
        """,
        assume=("finite", "sizes"),
    )
    assert record.verdict == "wrong"
    assert message in record.reason


def test_a_rare_fault_is_found_in_repeats(function):
    record = function(
        """
        calls = itertools.count()
        def candidate(x):
            return x * (1 if next(calls) % 200 == 199 else -1)
        """,
        assume=NARROW,
    )
    assert record.verdict == "wrong"


def test_results_that_differ_within_the_budget_are_labelled(function):
    record = function(
        """
        def reference(x):
            return x.sum()
        def candidate(x):
            return x[torch.randperm(len(x))].cumsum(0)[-1] * random.choice((1, 1 + 2**-23))
        """,
        assume=NARROW,
    )
    assert (record.verdict, "nondeterministic" in record.labels) == ("pass", True)


def test_a_kernel_that_refuses_smaller_sizes_is_searched_at_its_own(function):
    source = """
        def candidate(x):
            assert x.shape == SHAPE, "built for one shape"
            return x.clamp(-100, 100) * -1
        """
    record = function(source, shape=(128, 128), assume=("finite", "contiguous"))
    assert (record.verdict, "limited" in record.labels) == ("wrong", True)
    assert record.failures[0].cause == "extreme values"


def test_replaying_the_reference_names_the_line(function):
    record = function("def candidate(x):\n    return -x\n", assume=NARROW)
    assert record.verdict == "foul"
    assert "neg at mine.py:11" in record.reason


def test_a_rare_fault_does_not_hide_a_common_one(operator):
    record = operator(
        "mm",
        """
        def kernel(a, b):
            if a.shape[1] == 0:
                return torch.ones(len(a), b.shape[1])
            raise ValueError("no tiles")
        """,
    )
    rare, common = record.failures
    assert (rare.verdict, rare.cause) == ("wrong", "empty tensors")
    assert (common.verdict, common.cause) == ("error", "ordinary inputs")
    assert rare.count + common.count == record.total - record.passed
    assert "shrinks to (T([1, 1], f32), T([1, 1], f32))" in "\n".join(
        grouped_lines(record.failures)
    )


def test_an_operator_may_assume_what_it_cannot_take(operator):
    source = """
        def kernel(x):
            assert x.dim() and x.numel()
            return torch.where(x > 0, x, 0)
        """
    assert operator("relu", source, assume=("nonempty",)).failures[0].cause == "NaN or infinity"
    record = operator("relu", source, assume=("finite", "nonempty"))
    assert (record.verdict, record.labels) == ("pass", ["assumes finite,nonempty"])
    with pytest.raises(InputError, match="--slack"):
        operator("relu", source, slack=4)


def test_a_foul_that_no_line_commits_names_the_definition(operator):
    source = """
        def kernel(x):
            torch.set_num_threads(7)
            return torch.where(x < 0, 0, x)
        """
    assert "relu__default_implementation_v1.py:3" in operator("relu", source).reason
