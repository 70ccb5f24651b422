"""Quantising is part of a function, and a choice among ties is free."""

import pytest
import torch

from kerneljudge import assert_conforms

E4, E5 = torch.float8_e4m3fn, torch.float8_e5m2


def is_right(candidate, reference, *args):
    try:
        return bool(assert_conforms(candidate, reference, args))
    except AssertionError:
        return False


def product(x, w, dtype=E4, depth=None, by_reciprocal=False):
    def expanded(values):
        scale = values.float().abs().max() / 448
        scaled = values.float() * (1 / scale) if by_reciprocal else values.float() / scale
        return scaled.to(dtype).float()[:, :depth] * scale

    return (expanded(x) @ expanded(w).T).to(x.dtype)


@pytest.mark.parametrize(
    ("candidate", "right"),
    [
        (lambda x, w: product(x, w, by_reciprocal=True), True),
        (lambda x, w: product(x, w) * 1.1, False),
        (lambda x, w: product(x, w, depth=-4), False),
        (lambda x, w: product(x, w, dtype=E5), False),
        (lambda x, w: x @ w.T, False),
    ],
)
def test_a_float8_product_is_held_to_its_own_codes(candidate, right):
    x, w = torch.randn(2, 16, 256).bfloat16()
    assert is_right(candidate, product, x, w) == right


@pytest.mark.parametrize(
    ("encode", "boundaries", "step"),
    [
        (lambda x: x.round().to(torch.int8), torch.arange(-20, 20) + 0.5, 1),
        (lambda x: x.to(torch.int32), torch.arange(1.0, 40), 1),
        (lambda x: x.to(E4), torch.arange(17.0, 31, 2), 2),
    ],
)
def test_the_neighbouring_code_is_right_only_at_a_boundary(encode, boundaries, step):
    def reference(x):
        return encode(x / 0.3)

    at, clear = boundaries * 0.3, (boundaries + step / 4) * 0.3
    for nudge in (1 - 2e-7, 1 + 2e-7):
        assert is_right(lambda x, nudge=nudge: encode(x / 0.3 * nudge), reference, at)
    assert not is_right(lambda x: encode(x / 0.3 + 1.5 * step), reference, at)
    assert not is_right(lambda x: encode(x / 0.3 - step / 2), reference, clear)


def test_scaling_by_a_power_of_two_leaves_a_tie_to_the_rounding_mode():
    def block_scaled(x, to_integer=torch.round):
        scale = torch.exp2(x.abs().amax(-1, True).log2().floor() - 6)
        return to_integer(x / scale) * scale

    def away(x):
        return (x.abs() + 0.5).floor() * x.sign()

    x = torch.randn(16, 32).bfloat16().float()
    assert not is_right(lambda x: block_scaled(x, away), block_scaled, x)


@pytest.mark.parametrize("in_place", [False, True])
def test_whole_numbers_have_no_noise_that_a_cast_could_turn(in_place):
    def asymmetric(x, zero=130):
        codes = (x / 0.02).round_().add_(zero) if in_place else (x / 0.02).round() + zero
        return codes.clamp(0, 255).to(torch.uint8)

    def count(x):
        return (x > 0).float().sum(-1).long()

    x = torch.randn(8, 64)
    assert not is_right(lambda x: asymmetric(x) - (asymmetric(x) == 135).byte(), asymmetric, x)
    assert not is_right(lambda x: count(x) - 1, count, x)


def test_a_turned_code_that_the_reference_refuses_is_passed_over():
    def look_up(x, table):
        return table[(x * 3).floor().long()]

    x, table = torch.tensor([0.1, 1 - 2**-24]), torch.tensor([1.0, 2, 3])
    assert is_right(look_up, look_up, x, table)
    assert not is_right(lambda x, table: table[1:], look_up, x, table)


def test_half_noise_before_a_cast_does_not_hide_a_wrong_scale():
    def in_half(x, w):
        a, b = (t / (t.abs().max() / 448) for t in (x, w))
        return a.to(E4).float() @ b.to(E4).float().T

    def widened(x, w):
        return in_half(x.float(), w.float())

    x, w = torch.randn(2, 16, 256).bfloat16()
    assert is_right(widened, in_half, x, w)
    assert not is_right(lambda x, w: widened(x, w) * 1.1, in_half, x, w)


def top(scores, k=6, last_wins=False):
    flipped = scores.flip(-1) if last_wins else scores
    values, indices = flipped.sort(dim=-1, descending=True, stable=True)
    indices = scores.shape[-1] - 1 - indices if last_wins else indices
    return values[..., :k].contiguous(), indices[..., :k].contiguous()


def tied_scores():
    return (torch.randn(32, 64) * 4).round().bfloat16()


@pytest.mark.parametrize("last_wins", [False, True])
def test_any_index_of_a_tie_is_right(last_wins):
    scores = tied_scores()
    assert is_right(lambda x: top(x, 6, last_wins), lambda x: x.topk(6), scores)
    assert is_right(lambda x: top(x, 1, last_wins)[1][:, 0], lambda x: x.argmax(-1), scores)
    assert is_right(
        lambda x: top(x, 6, last_wins)[1].int(),
        lambda x: x.float().softmax(-1).argsort(descending=True)[:, :6].int(),
        scores,
    )


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: x.kthvalue(5),
        lambda x: torch.max_pool1d_with_indices(x, 64),
        lambda x: x.median(1),
    ],
)
def test_so_is_any_index_of_a_tie_in_a_window(pick):
    def from_the_end(x, shift=0):
        values, indices = pick(x.flip(1))
        return values, 63 - indices + shift

    assert is_right(from_the_end, pick, tied_scores().float())
    assert not is_right(lambda x: from_the_end(x, 1), pick, tied_scores().float())


@pytest.mark.parametrize("indices", [[0, 0], [0, 3], [0, 4], [0, -1]])
def test_no_other_index_is(indices):
    scores = torch.tensor([5.0, 5, 5, 4.99])
    assert not is_right(lambda x: torch.tensor(indices), lambda x: x.topk(2).indices, scores)


def test_a_stable_sort_keeps_its_order():
    assert not is_right(lambda x: top(x, last_wins=True), top, tied_scores())


def test_values_within_noise_of_each_other_are_a_tie():
    def reference(x):
        return x.sum(-1).argmax()

    x = torch.rand(64).repeat(3, 1)
    x[1, 0] += 1e-6
    x[2, 0] -= 1e-2
    verdicts = [is_right(lambda x, i=i: torch.tensor(i), reference, x) for i in range(3)]
    assert verdicts == [True, True, False]


def test_an_unsorted_top_k_may_come_in_any_order_that_its_outputs_share():
    def reference(x):
        return x.softmax(-1).topk(4, sorted=False)

    def candidate(x, together):
        values, indices = top(x.softmax(-1), 4)
        return values.flip(1) if together else values, indices.flip(1)

    x = torch.randn(16, 32)
    assert is_right(lambda x: candidate(x, True), reference, x)
    assert not is_right(lambda x: candidate(x, False), reference, x)


def test_its_values_alone_may_come_in_any_order_but_only_along_their_own_dimension():
    def reference(x):
        return x.topk(4, sorted=False).values.softmax(-1)

    x = torch.randn(16, 32)
    assert is_right(lambda x: reference(x).roll(1, 1), reference, x)
    assert not is_right(lambda x: reference(x).roll(1, 0), reference, x)
    assert not is_right(lambda x: x.topk(5).values[:, 1:].softmax(-1), reference, x)


def test_an_output_of_the_same_shape_keeps_its_order():
    def reference(x):
        return x[:, :4] / x.topk(4, sorted=False).values.sum(-1, keepdim=True)

    assert not is_right(lambda x: reference(x).roll(1, 1), reference, torch.randn(16, 32))


@pytest.mark.parametrize("scaled", [False, True], ids=["exact", "rounded"])
def test_a_gradient_goes_to_one_side_of_a_tie_and_not_to_both(scaled):
    def reference(x, grad):
        grad = grad * 0.3 if scaled else grad
        return torch.zeros_like(x).scatter(1, x.argmax(1, keepdim=True), grad)

    def to_every_tie(x, grad):
        return torch.where(x == x.amax(1, keepdim=True), grad * 0.3 if scaled else grad, 0)

    x, grad = torch.randn(12, 8).round(), torch.randn(12, 1)
    x[0, :2] = 9
    assert is_right(lambda x, grad: reference(x.flip(1), grad).flip(1), reference, x, grad)
    assert not is_right(to_every_tie, reference, x, grad)


def test_what_follows_from_a_tie_must_follow_from_one_side_of_it():
    def reference(scores, x, experts):
        chosen, result = scores.argmax(-1), torch.zeros_like(x)
        for number, expert in enumerate(experts):
            (rows,) = torch.where(chosen == number)
            result[rows] = x[rows] @ expert
        return result

    def mixed(weights, x, experts):
        return torch.einsum("te,ti,eio->to", weights, x, experts)

    def last_wins(scores, x, experts):
        return mixed(torch.eye(4)[top(scores, 1, last_wins=True)[1][:, 0]], x, experts)

    def shares_a_tie(scores, x, experts):
        best = (scores == scores.amax(-1, True)).float()
        return mixed(best / best.sum(-1, True), x, experts)

    scores = torch.randn(16, 4)
    scores[:5, 1:3] = 9
    args = scores, torch.randn(16, 8), torch.randn(4, 8, 8)
    assert is_right(last_wins, reference, *args)
    assert not is_right(shares_a_tie, reference, *args)


def test_where_many_ties_meet_the_report_says_so():
    def load(indices):
        return torch.bincount(indices.flatten(), minlength=64)

    report = assert_conforms(
        lambda x: load(top(x, last_wins=True)[1]), lambda x: load(x.topk(6).indices), tied_scores()
    )
    assert "depend on several close decisions" in str(report)
