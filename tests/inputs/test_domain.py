"""Production kernels' limits: declared finely, suggested truly, and searched around."""

import re
from functools import partial
from itertools import count

import pytest
import torch
from torch import randn, tensor

from kerneljudge import InputError, check
from kerneljudge.inputs.search import Search
from kerneljudge.inputs.space import InputSpace
from kerneljudge.inputs.usage import TooCostly, Tracer

pytestmark = pytest.mark.usefixtures("few_repeats")


def causes(report):
    return [group.cause for group in report.failures]


def suggested(candidate, reference, args, **options):
    """The report, after showing that its suggestion does pass."""
    report = check(candidate, reference, args, seed=1, **options)
    assert report.verdict in ("wrong", "error")
    check(candidate, reference, args, seed=2, **options | report.suggestion).require()
    return report


def gather(cache, slots):
    return cache[slots] * 2


def skips_slot_zero(cache, slots):
    return torch.where(slots[:, None] == 0, 0, gather(cache, slots))


CACHE = randn(9, 16), torch.arange(1, 9)


def test_an_assert_is_advised_only_where_it_would_pass():
    def drops_nan(x):
        return torch.where(x.isnan(), 0, x * 2)

    assert "assert" not in str(suggested(drops_nan, lambda x: x * 2, randn(8, 10)))

    def needs_dense(x):
        return x * 2 if x.is_contiguous() else x

    def asserts_dense(x):
        assert x.is_contiguous()
        return needs_dense(x)

    assert "assert it" in str(suggested(needs_dense, lambda x: x * 2, randn(8, 10)))
    check(asserts_dense, lambda x: x * 2, randn(8, 10), seed=1).require()


def test_a_kernel_for_dense_rows_is_told_so_and_is_still_held_to_its_row_stride():
    def first_rows(x):
        return x[:, :1] * 2 if x.stride(1) == 1 else x[:, :1]

    report = suggested(first_rows, lambda x: x[:, :1] * 2, randn(8, 100), assume="sizes")
    assert report.suggestion == {"assume": ["dense-rows", "sizes"]}
    assert str(report).splitlines()[1].startswith("It is right on inputs like yours")

    def ignores_row_stride(x):
        return x.as_strided(x.shape, (x.shape[1], 1)) * 2 if x.stride(0) > x.shape[1] else x * 2

    assumed = check(ignores_row_stride, lambda x: x * 2, randn(8, 100), assume="dense-rows,sizes")
    assert causes(assumed) == ["other layouts"]


def test_a_size_of_one_costs_no_other_size():
    def kernel(x, broken=None):
        return x + (x.shape[1] in (1, broken))

    report = check(kernel, torch.clone, randn(4, 10), seed=1)
    assert report.suggestion == {"assume": ["no-unit-sizes"]}
    report = check(partial(kernel, broken=11), torch.clone, randn(4, 10), **report.suggestion)
    assert report.failures[0].args[0].shape == (2, 11)


def test_rows_too_short_for_tensor_cores_cost_no_other_size():
    def kernel(x, broken=None):
        return x + (x.shape[1] < 16 or x.shape[1] == broken)

    report = check(kernel, torch.clone, randn(4, 32), seed=1)
    assert report.suggestion == {"assume": ["wide-rows"]}
    report = check(partial(kernel, broken=33), torch.clone, randn(4, 32), **report.suggestion)
    assert report.failures[0].args[0].shape[1] == 33


def test_a_suggestion_is_tried_without_judging_a_large_example_again():
    calls = []

    def kernel(x):
        calls.append(x.shape)
        return x + (x.stride(-1) != 1)

    example = randn(2048, 1040)
    report = check(kernel, torch.clone, example, seed=1, assume="nonempty")
    assert report.suggestion == {"assume": ["dense-rows", "nonempty"]}
    alone = calls.count(example.shape)
    calls.clear()
    untried = check(kernel, torch.clone, example, seed=1, assume="nonempty", fail_fast=True)
    assert untried.suggestion is None
    assert alone == calls.count(example.shape)


@pytest.mark.filterwarnings("error")
def test_a_warning_on_an_invented_case_is_no_failure():
    check(
        lambda x: x.var(-1, correction=0), lambda x: x.var(-1, correction=0), randn(4, 9)
    ).require()


def test_a_large_example_keeps_a_width_that_tensor_cores_take():
    def reference(x):
        return x * torch.arange(1001.0)[:, None]  # so its rows cannot be cut

    assert Search(reference, (randn(1001, 128),)).resizer.base == {(0, 0): 1001, (0, 1): 16}


def test_a_failure_at_the_smaller_size_is_told_once():
    def needs_many_rows(x):
        return x + (len(x) < 64)

    report = check(needs_many_rows, torch.clone, randn(64, 160), seed=1)
    assert causes(report)[0] == "ordinary values at smaller sizes"
    assert "other layouts" not in causes(report)
    assert report.suggestion == {"assume": ["sizes"]}


def test_a_reserved_index_costs_one_word_or_one_predicate():
    assert suggested(skips_slot_zero, gather, CACHE).suggestion == {"assume": ["in-range"]}
    positive = check(skips_slot_zero, gather, CACHE, assume=lambda _, slots: (slots > 0).all())
    assert "other integers or masks" in positive.require().domain
    assert "other sizes" in positive.domain and "the predicate at test_domain.py" in positive.domain


def test_the_search_finds_long_rows_under_a_predicate_on_sizes():
    def whole_tiles(x):
        return x.shape[-1] % 64 == 0

    def tiled(x, most=1 << 30):
        return x[:, :most].unflatten(1, (-1, 64)).sum((1, 2))

    options = {"assume": ["nonempty", whole_tiles], "seed": 1}
    check(tiled, lambda x: x.sum(1), randn(4, 128), **options).require()
    faulty = check(lambda x: tiled(x, 2048), lambda x: x.sum(1), randn(4, 128), **options)
    assert causes(faulty) == ["other sizes"] and whole_tiles in faulty.suggestion["assume"]
    with pytest.raises(InputError, match="whole_tiles"):
        check(tiled, lambda x: x.sum(1), randn(4, 100), **options)


def test_it_says_when_a_predicate_leaves_nothing_to_try():
    report = check(torch.neg, torch.neg, randn(4, 8), assume=lambda x: x.shape == (4, 8))
    assert "No other sizes were found" in str(report.require())


def test_advice_that_holds_on_one_case_alone_is_not_given():
    def rough_and_overflowing(x):
        return (x.exp() / x.exp().sum(-1, keepdim=True)) * (1 + 2e-5)

    report = check(rough_and_overflowing, lambda x: x.softmax(-1), randn(16, 128), seed=1)
    assert report.verdict == "wrong" and report.suggestion is None
    assert "would pass with" not in str(report)


def test_a_batch_of_one_is_not_grown_in_one_argument_alone():
    def reference(x, start):
        return x.cumsum(1) + start[:, None]

    def kernel(x, start):
        return torch.stack([x[b].cumsum(0) + start[b] for b in range(len(x))])

    check(kernel, reference, (randn(1, 5, 20), randn(1, 20)), assume="nonempty").require()


def test_segments_neither_overlap_nor_pass_the_end():
    def reference(x, starts, lengths):
        y = torch.zeros_like(x)
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            y[start : start + length] = x[start : start + length].cumsum(0)
        return y

    def kernel(x, starts, lengths):
        y = torch.zeros(len(x))
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            y.narrow(0, start, length).add_(x.narrow(0, start, length).cumsum(0))
        return y

    check(kernel, reference, (randn(250), tensor([0, 70, 210]), tensor([70, 140, 40]))).require()


def test_a_segment_that_starts_at_its_own_length_is_no_tile():
    def segments(x, starts, lengths):
        return [x[s : s + n].sum() for s, n in zip(starts.tolist(), lengths.tolist(), strict=True)]

    def tiles(x, starts, lengths):
        return [x[start : start + 64].sum() for start in range(0, len(x), 64)]

    x, starts, lengths = randn(256), tensor([0, 70, 210]), tensor([70, 140, 40])
    space = InputSpace(segments, ((x, starts, lengths), {}), (), None)
    assert space.run([x, starts, tensor([34, 6, 46])])
    assert space.run([x, starts, tensor([34, 6, 210])]) is None
    assert InputSpace(tiles, ((x, starts, lengths), {}), (), None).run([x[:250], starts, lengths])


@pytest.mark.parametrize("as_index", [torch.Tensor.numpy, torch.Tensor.tolist])
def test_a_table_that_passes_through_numpy_or_a_list_is_known_for_indices(as_index):
    def reference(cache, table):
        return torch.stack([cache[row].sum(0) for row in as_index(table)])

    def misses_last_page(cache, table):
        return cache[table.clamp(max=len(cache) - 2)].sum(1)

    example = randn(512, 64), torch.arange(24).view(3, 8) * 7 % 100
    assert Search(reference, example).is_reduced
    report = check(misses_last_page, reference, example, seed=1, assume="sizes", fail_fast=True)
    assert causes(report) == ["other integers or masks"]


def test_a_vast_gather_is_given_up_before_it_is_made():
    pages, table = torch.zeros(2, 1 << 18), torch.zeros(1 << 18, dtype=torch.long)
    with pytest.raises(TooCostly), Tracer({0: pages, 1: table}, most_elements=1 << 19):
        pages[table]  # 256 GiB


def test_halves_stay_even():
    def reference(x):
        first, second = x.chunk(2, -1)
        return first.sum(-1) * second.sum(-1)

    def kernel(x):
        return x.unflatten(-1, (2, -1)).sum(-1).prod(-1)

    check(kernel, reference, randn(4, 32), assume="finite, nonempty", seed=1).require()


@pytest.mark.parametrize(
    ("candidate", "reference", "args"),
    [
        (torch.clone, torch.relu, [tensor([1.0, 2.0, 3.0])]),
        (torch.clone, torch.relu, [torch.arange(64.0).view(4, 16)]),
        (lambda x: x[-1].clone(), lambda x: x.amax(), [torch.linspace(-3, 3, 100)]),
        (lambda a, b: a @ b.T, lambda a, b: a @ b, [randn(8, 8), torch.eye(8)]),
    ],
)
def test_a_made_up_example_is_weak_evidence(candidate, reference, args):
    report = check(candidate, reference, args, seed=1, fail_fast=True)
    assert causes(report) == ["values without the example's pattern"]


def test_each_guess_is_stated():
    report = check(torch.log, torch.log, randn(4, 16).softmax(-1), assume="sizes").require()
    assert "positive, at most 1, summing to 1 along dimension 1" in report.domain


def test_a_second_backward_pass_finds_overwritten_activations():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.saved = x.clone()
            return x * x

        @staticmethod
        def backward(context, incoming):
            return context.saved.mul_(2 * incoming).clone()

    x = randn(4, 8, requires_grad=True)
    report = suggested(Square.apply, lambda x: x * x, x, assume="sizes")
    assert causes(report) == ["a second backward pass"]


def test_what_is_remembered_of_a_tensor_must_not_go_stale():
    def kernel(x):
        if kernel.given is not x:
            kernel.given, kernel.result = x, x * 2
        return kernel.result.clone()

    kernel.given = None
    assert causes(check(kernel, lambda x: x + x, randn(4, 8))) == ["tensors updated in place"]


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_stale_count_of_chunks_is_found_on_every_seed(seed):
    kept = []

    def reference(x, offsets):
        return torch.cat([part.cumsum(0) for part in x.split(offsets.diff().tolist())])

    def kernel(x, offsets):
        if not (kept and kept[0] is offsets):
            kept[:] = offsets, -(-offsets.diff() // 64) * 64
        y = reference(x, offsets)
        return y if bool((offsets.diff() <= kept[1]).all()) else y + 1

    example = randn(80), tensor([0, 20, 50, 80])
    report = check(kernel, reference, example, seed=seed, assume="sizes", fail_fast=True)
    assert causes(report) == ["tensors updated in place"]


def test_a_cache_by_identity_has_its_own_word():
    last = []

    def remembers(x):
        if not (last and last[0] is x):
            last[:] = x, 2 * x
        return last[1].clone()

    report = check(remembers, lambda x: 2 * x, randn(8, 10), seed=1)
    assert report.suggestion == {"assume": ["no-updates"]}
    assert "unrepeatable" in report.labels


@pytest.mark.parametrize(
    "is_wrong, words",
    [(lambda call: call > 20, "it now fails on"), (lambda call: call == 9, "it was right")],
)
def test_a_failure_that_depends_on_earlier_calls_says_so(is_wrong, words):
    calls = count()
    report = check(lambda x: x + is_wrong(next(calls) - 10), torch.clone, randn(8, 10), seed=1)
    assert "depend on earlier calls" in str(report) and words in str(report)
    assert not any(group.failure.shrunk for group in report.failures)


def test_a_stale_table_is_not_blamed_on_the_sizes_and_layouts_that_came_later():
    calls = count()
    report = check(lambda x: x + (next(calls) > 5), torch.clone, randn(8, 10), seed=1)
    assert causes(report) == ["later calls"]
    assert report.failures[0].count > 20


def test_finite_failures_come_first_and_negative_values_are_not_extreme():
    report = check(lambda x: x.nan_to_num(0).abs(), torch.clone, torch.rand(8, 10), seed=1)
    assert causes(report)[-1] == "NaN or infinity"
    assert "values of one sign" in causes(report)
    assert "earlier calls" not in str(report)


def test_a_refusal_is_of_a_form_though_the_case_held_an_infinity():
    def short_rows(x):
        assert x.shape[-1] <= 200
        return x.softmax(-1)

    report = check(short_rows, lambda x: x.softmax(-1), randn(8, 10), seed=1).require()
    assert "refuses other sizes" in str(report)
    assert "refuses NaN" not in str(report) and "refuses extreme" not in str(report)


def test_shrinking_keeps_to_the_output_that_was_wrong():
    def candidate(x):
        return x + (len(x) < 4), x + (len(x) >= 4)

    report = check(candidate, lambda x: (x.clone(), x.clone()), randn(16, 10), seed=1)
    assert len(report.failures[0].args[0]) == 4


def test_extreme_values_are_the_cause_though_another_size_showed_it_first():
    def centred(x):
        return (x.square().mean(-1) - x.mean(-1).square() + 1e-6).sqrt()

    report = check(centred, lambda x: (x.var(-1, correction=0) + 1e-6).sqrt(), randn(4, 32), seed=1)
    assert "extreme values" in causes(report)
    assert "off the tile" not in str(report)


def test_a_failure_shows_small_integer_tensors_and_checks_allclose_on_buffers():
    def reference(out, slots):
        out.copy_(out[slots] * 2)

    def candidate(out, slots):
        out.copy_(out[slots] * torch.where(slots == 0, 2.001, 2))

    report = check(candidate, reference, (randn(6), tensor([1, 2, 3, 4, 5, 5])), seed=1)
    assert re.search(r"slots = \[.*0.*\]", report.failures[0].failure.call)
    assert report.failures[0].failure.output == "out"
    assert "allclose at 1e-2 would have missed this" in str(report)


def test_sizes_that_are_held_are_stated():
    def mixed(x):
        return x @ torch.ones(5, 3)

    assert "holding x.shape[1], as no other" in check(mixed, mixed, randn(4, 5), seed=1).domain


def test_unread_elements_hold_nan():
    def by_product(cache, slots):
        return torch.nn.functional.one_hot(slots.long(), len(cache)).float() @ cache * 2

    report = check(by_product, gather, CACHE, assume="sizes", seed=1)
    assert "NaN in unread elements" in causes(report)


def test_indices_change_width():
    def takes_int64(cache, slots):
        return gather(cache, slots.contiguous().view(torch.int64).repeat(2)[: len(slots)] % 9)

    report = suggested(takes_int64, gather, CACHE, assume="sizes, contiguous")
    assert causes(report) == ["other integer types"]


def test_a_group_size_changes_with_its_groups():
    def reference(x, scales, group):
        return x * scales.repeat_interleave(group)

    def one_scale_a_tile(x, scales, group):
        return x * scales[torch.arange(len(x)) // 64 * 64 // group]

    report = check(one_scale_a_tile, reference, (randn(512), randn(4), 128), seed=1)
    assert causes(report) == ["other scalars"] and report.failures[0].args[2] == 32


def test_a_group_size_leaves_the_powers_of_two_with_the_width_that_it_divides():
    def padded_means(x, group):
        return x.unflatten(1, (-1, group)).sum(-1) / (1 << (group - 1).bit_length())

    def means(x, group):
        return x.unflatten(1, (-1, group)).mean(-1)

    report = check(padded_means, means, (randn(3, 128), 64), seed=1, fail_fast=True)
    assert "group=96, and x.shape[1] with it" in str(report)


def test_an_output_aliases_an_input_only_when_thorough():
    def reference(out, a, b):
        out.copy_(a + b)

    def kernel(out, a, b):
        out.copy_(a).add_(b)

    options = {"args": (torch.zeros(16), randn(16), randn(16)), "assume": "sizes, contiguous"}
    check(kernel, reference, **options).require()
    assert causes(check(kernel, reference, thorough=True, **options)) == ["aliased tensors"]


LONGEST_IN_ONE_PASS = 20_000


def test_sizes_are_tried_on_both_sides_of_the_kernels_own_threshold():
    def launch(x):
        if x.shape[-1] > LONGEST_IN_ONE_PASS:
            return x[:, 1:].sum(-1)
        return x.sum(-1)

    def kernel(x):
        return launch(x)

    report = check(kernel, lambda x: x.sum(-1), randn(4, 64), seed=1, fail_fast=True)
    assert causes(report) == ["other sizes"] and "20,000" in str(report)
