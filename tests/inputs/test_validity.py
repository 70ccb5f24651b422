"""Invented inputs stay inside what the reference and the visible structure allow."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import randn

import kerneljudge
from kerneljudge.inputs.search import Search


def invented(reference, *args, **options):
    options = {"assume": ("finite", "nonempty")} | options
    made = [case.args for case in Search(reference, args, seed=1, **options).invented()]
    assert len(made) > 8
    return made


def rotary_table():
    angles = randn(6, 4)
    return torch.cat([angles, angles], -1)


STRUCTURES = {
    "sums to 1": (
        lambda: randn(6, 12).softmax(-1),
        lambda x: torch.allclose(x.sum(-1), torch.ones(())),
    ),
    "unit rows": (
        lambda: F.normalize(randn(6, 12)),
        lambda x: torch.allclose(x.norm(dim=-1), torch.ones(())),
    ),
    "sorted": (lambda: randn(24).sort().values, lambda x: (x.diff() >= 0).all()),
    "symmetric": (lambda: (x := randn(8, 8)) + x.T, lambda x: torch.equal(x, x.T)),
    "triangular": (lambda: randn(8, 8).tril(), lambda x: torch.equal(x, x.tril())),
    "negative": (lambda: F.logsigmoid(randn(24)), lambda x: (x < 0).all()),
    "whole": (lambda: torch.randint(9, (24,)).float(), lambda x: torch.equal(x, x.round())),
    "labels": (lambda: randn(24).sign(), lambda x: (x.abs() == 1).all()),
    "unique": (lambda: torch.randperm(24), lambda x: len(x.unique()) == len(x)),
    "unique in each row": (
        lambda: randn(9, 6).topk(2).indices,
        lambda x: all(len(r.unique()) == len(r) for r in x),
    ),
    "one-hot": (lambda: F.one_hot(torch.arange(9) % 4).float(), lambda x: (x.sum(-1) == 1).all()),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_visible_structure_is_kept(name):
    make, holds = STRUCTURES[name]
    torch.manual_seed(0)
    assert all(holds(x) for x, _ in invented(lambda x, y: (x * 2, y * 2), make(), randn(3)))


def test_a_rotary_table_keeps_its_halves_alike():
    made = invented(lambda x, cos: x * cos, randn(6, 8), rotary_table(), assume=("finite", "sizes"))
    assert all(torch.equal(*cos.chunk(2, -1)) for _, cos in made)


def test_a_decay_stays_within_0_and_1_while_plain_data_gets_signs():
    made = invented(lambda decay, x: decay * x, torch.rand(64), randn(64))
    assert all(((decay > 0) & (decay <= 1)).all() for decay, _ in made)
    assert any((x < 0).any() for (x,) in invented(torch.relu, torch.rand(64)))


def test_indices_reach_both_ends_of_every_size_and_no_further():
    made = invented(lambda table, rows: table[rows], randn(40, 3), torch.tensor([5, 9, 5, 20]))
    assert all(0 <= rows.min() <= rows.max() < len(table) for table, rows in made)
    assert len({len(table) for table, rows in made if rows.max() == len(table) - 1}) > 1


def test_slots_that_are_written_never_repeat():
    def store(cache, slots, new):
        cache[slots] = new

    made = invented(store, randn(40, 3), torch.tensor([5, 9, 20, 1]), randn(4, 3))
    assert all(len(slots.unique()) == len(slots) for _, slots, _ in made)


def test_offsets_cover_their_dimension_and_their_longest_follows():
    def reference(x, offsets, longest):
        return torch.stack([part.sum(0) for part in x.split(offsets.diff().tolist())])

    made = invented(reference, randn(48, 2), torch.tensor([0, 10, 30, 48]), 20)
    assert all(o[0] == 0 and o[-1] == len(x) and o.diff().max() == n for x, o, n in made)
    assert len({len(x) for x, *_ in made}) > 3


def test_tensors_of_one_shape_keep_one_shape():
    made = invented(lambda q, k, v: (q @ k.mT).softmax(-1) @ v, *(randn(2, 16, 16) for _ in "qkv"))
    assert all(q.shape == k.shape == v.shape for q, k, v in made)
    assert any(q.shape[1] != q.shape[2] for q, *_ in made)


def test_a_size_that_is_passed_as_an_integer_follows_its_tensor():
    made = invented(lambda x, count: x * 2, randn(6, 10), 60)
    assert {count - x.numel() for x, count in made} == {0}


def test_so_do_a_small_size_and_a_count_of_rows_that_only_the_kernel_reads():
    made = invented(lambda x, batch, rows: x * 2, randn(3, 5, 8), 3, 15)
    assert all((batch, rows) == (len(x), len(x) * x.shape[1]) for x, batch, rows in made)
    assert len({batch for _, batch, _ in made}) > 2


def test_related_sizes_change_together():
    made = invented(lambda x, scales: x * scales.repeat_interleave(8), randn(32), randn(4))
    assert len({len(x) for x, _ in made}) > 3


def test_a_format_names_the_axes_and_constrains_them():
    made = invented(
        torch.mm,
        randn(8, 16),
        randn(16, 4),
        axes={"K": [(0, 1), (1, 0)]},
        valid_sizes=lambda sizes: sizes["K"] % 8 == 0,
    )
    assert {(len(a), a.shape[1] % 8, b.shape[1]) for a, b in made} == {(8, 0, 4)}
    assert len({len(b) for _, b in made}) > 2


@pytest.mark.usefixtures("few_repeats")
def test_an_argument_that_only_the_kernel_reads_stops_values_from_varying():
    x = randn(4, 8)
    report = kerneljudge.check(
        lambda x, mean: x - mean,
        lambda x, mean: x - x.mean(-1, keepdim=True),
        (x, x.mean(-1, keepdim=True)),
    )
    assert "never reads mean" in str(report.require())


@pytest.mark.usefixtures("few_repeats")
@pytest.mark.parametrize(("across_rows", "verdict"), [(False, "pass"), (True, "wrong")])
def test_a_nan_may_spread_along_a_scan_but_not_through_the_batch(across_rows, verdict):
    def by_product(x):
        sums = x @ torch.ones(x.shape[1], x.shape[1]).triu()
        return torch.eye(len(x)) @ sums if across_rows else sums

    report = kerneljudge.check(by_product, lambda x: x.cumsum(1), (randn(4, 16),), assume="sizes")
    assert report.verdict == verdict, report


@pytest.mark.usefixtures("few_repeats")
def test_an_infinity_must_be_handled_where_the_function_gives_it_a_meaning():
    def kernel(x):
        return torch.where(x.isinf(), math.nan, x.tanh())

    assert kerneljudge.check(kernel, torch.tanh, (randn(16),), assume="sizes").verdict == "wrong"
