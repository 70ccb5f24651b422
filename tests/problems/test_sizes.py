"""Resizing problems, and keeping them within memory."""

import weakref

import pytest
import torch

from kerneljudge.core.memory import parse_size
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.formats.function.halving import effort
from kerneljudge.formats.function.sizes import parse_sizes, resized
from kerneljudge.formats.kernelbench.downsizing import SMALL
from kerneljudge.formats.kernelbench.plan import problem_task
from kerneljudge.formats.kernelbench.setup import setup_of as stored_setup
from kerneljudge.process import wire

HUGE = {"inputs": "torch.rand(batch_size, dim)", "sizes": "batch_size, dim = 1 << 20, 1 << 22"}


def setup_of(problem, **flags):
    return stored_setup(problem_task(problem, None, Settings(**flags).resolved()))


def test_derived_sizes_follow_and_lines_keep_their_numbers():
    text = "é = 'ü'; h = w = 64  # sides\nb, c = 8, (\n 3)\nshape = (b, c, h, 224)\n"
    new, found = resized(text, {"h": "4", "c": "5", "224": "56"}), {}
    exec(new, found)
    assert (found["shape"], found["w"]) == ((8, 5, 4, 56), 64)
    assert new.count("\n") == text.count("\n")


def test_sizes_as_people_type_them():
    due = {"n": "4", "shape": "(3, 8)", "eps": "1e-05"}
    assert parse_sizes(("n=4, shape = (3, 8)", "eps=1e-5")) == due
    assert parse_sizes(("n=4,shape=3,8;eps=1e-5",)) == due


@pytest.mark.parametrize("flag", ["n", "n=", "=4", "n=four", "n=1,024", "n=1 n=2", "n=exit()"])
def test_a_malformed_size_is_refused(flag):
    with pytest.raises(InputError, match="--set"):
        parse_sizes((flag,))


def test_memory_sizes():
    assert [parse_size(t) for t in ("8GiB", "1.5 gb", "64M")] == [8 << 30, 15 * 10**8, 64 * 10**6]
    for text in ("8", "-1G", "lots", ""):
        with pytest.raises(InputError, match="--max-memory"):
            parse_size(text)


def test_what_cannot_fit_is_refused_with_the_flags_to_use(write_problem):
    with pytest.raises(InputError, match=r"TiB.*--shrink or --set"):
        setup_of(write_problem("return x.relu()", **HUGE))


def test_an_unknown_size_is_named(write_problem):
    with pytest.raises(InputError, match="Did you mean batch_size"):
        setup_of(write_problem("return x", **HUGE), set=("batchsize=2",))


def test_shrinking_keeps_what_was_set_and_what_must_divide(write_problem):
    problem = write_problem(
        "return self.norm(self.conv(x))",
        "torch.rand(batch_size, 3, side, 4096)",
        "self.conv, self.norm = nn.Conv2d(3, width, 3), nn.GroupNorm(groups, width)",
        sizes="batch_size, side, width, groups = 512, 4095, 128, 32",
    )
    setup = setup_of(problem, shrink=True, set=("batch_size=5",))
    assert effort(setup.footprint) <= SMALL
    assert (setup.sizes["batch_size"], setup.sizes["width"]) == ("5", "32")
    assert int(setup.sizes["side"]) % 2 == 1 and "4096" in setup.sizes


def test_a_small_problem_is_not_shrunk(write_problem):
    assert setup_of(write_problem("return x.relu()"), shrink=True).sizes == {}


def test_a_problem_that_needs_values_is_surveyed_with_them(write_problem):
    assert setup_of(write_problem("return x[x > -1]")).footprint.outputs == 8 * 96 * 4


def test_a_loop_until_convergence_is_surveyed_with_values(write_problem):
    problem = write_problem("while x.max() > 0.1:\n    x = x / 2\nreturn x")
    assert setup_of(problem).footprint.calls < 30


def test_a_solutions_copy_of_a_size_is_resized_too(write_problem, judge):
    problem = write_problem("return x.mean(1)", **HUGE)
    flags = {"set": ("batch_size=4", "dim=50"), "top": HUGE["sizes"]}
    record = judge(problem, "return x.sum(1) / dim", **flags)
    assert record.verdict == "pass" and "resized" in record.labels
    assert "dim=50 (was 4194304)" in record.notes[0]


def test_slices_find_a_fault_in_the_last_row(write_problem, judge):
    both = {"arguments": "a, b"}
    problem = write_problem("return a @ b", "torch.rand(64, 64), torch.rand(64, 64)", **both)
    record = judge(problem, "return (b.T @ a.T).T", **both, max_memory="600KiB")
    assert record.verdict == "pass" and "sliced" in record.labels and 0 < record.margin < 1
    forward = "c = a @ b\nc[-1, 3] *= 1.001\nreturn c"
    record = judge(problem, forward, **both, max_memory="600KiB")
    assert record.failures[0].element == (63, 3) and record.margin > 1


def test_rows_that_depend_on_each_other_are_not_sliced(write_problem, judge):
    problem = write_problem("return x.softmax(0)", "torch.rand(64, 64)")
    record = judge(problem, "return x.softmax(0)", max_memory="600KiB")
    assert record.verdict == "untested"
    assert "not independent" in record.reason and "--shrink" in record.reason


def test_sent_tensors_are_freed_without_a_collection():
    tensor = torch.rand(8)
    memory = weakref.ref(tensor.untyped_storage())
    packed, memories = wire.pack(tensor)
    wire.unpack(packed.tree, memories)
    del tensor, memories
    assert memory() is None
