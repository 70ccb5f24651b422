"""Honest solutions pass, and subtly faulty ones fail."""

import pytest

NORM = "self.linear, self.norm = nn.Linear(96, 40), nn.LayerNorm(40)"
OWN_NORM = """
    self.dense = nn.Linear(96, 40)
    self.gain, self.shift = nn.Parameter(torch.ones(1, 40)), nn.Parameter(torch.zeros(1, 40))
"""
NORMALISE = """
    y = x @ self.dense.weight.T + self.dense.bias
    y = (y - y.mean(1, keepdim=True)) / (y.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
"""
SCALED_GRADIENT = """
class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()
    @staticmethod
    def backward(ctx, gradient):
        return gradient * {}
"""


def failed_cases(record):
    assert record.verdict == "wrong", record.reason
    return [failure.case for failure in record.failures]


def assert_passes(record):
    assert record.verdict == "pass", record.reason
    assert record.excused == 0 and "weak" not in record.labels


def test_zeros_fail_for_a_softmax_over_65536_columns(write_problem, judge):
    problem = write_problem("return x.softmax(1)", "torch.rand(2, 65536)")
    record = judge(problem, "return torch.zeros_like(x)")
    assert "own/0" in failed_cases(record) and "weak" not in record.labels
    assert record.failures[0].allclose_accepts
    assert_passes(judge(problem, "e = (x - x.amax(1, True)).exp()\nreturn e / e.sum(1, True)"))


@pytest.mark.parametrize(
    ("reference", "faulty", "first"),
    [
        ("x.relu()", "x.clone()", "signed/0"),
        ("x.amax(1)", "x.clamp(min=0).amax(1)", "negative/0"),
        ("F.hardtanh(x, -3, 3)", "x.clone()", "large/0"),
        ("x.softmax(1)", "x.exp() / x.exp().sum(1, True)", "huge/0"),
        ("x / (x.norm(dim=1, keepdim=True) + 1e-7)", "x / x.norm(dim=1, keepdim=True)", "values/4"),
    ],
)
def test_a_variant_exposes_what_uniform_inputs_hide(write_problem, judge, reference, faulty, first):
    record = judge(write_problem(f"return {reference}"), f"return {faulty}")
    assert failed_cases(record)[0] == first


def test_variants_stay_within_the_domain(write_problem, judge):
    both = {"arguments": "x, y"}
    problem = write_problem("return x.log() * y", "torch.rand(64) + 0.1, torch.rand(64)", **both)
    assert_passes(judge(problem, "return x.abs().log() * y", **both))
    record = judge(problem, "return x.log() * y.abs()", **both)
    assert "in input 1" in record.failures[0].call


def test_structure_and_labels_survive_variants_and_timing(write_problem, judge):
    names = {"arguments": "a, sign"}
    inputs = "(a := torch.rand(24, 24)) + a.T, torch.randint(2, (24,)) * 2.0 - 1"
    problem = write_problem("return a @ a / sign", inputs, **names)
    record = judge(problem, "return a @ a.T * sign", **names, no_timing=False)
    assert_passes(record)
    assert record.speedup is not None


def test_integer_labels_a_hard_coded_dtype_and_several_outputs(write_problem, judge):
    names = {"arguments": "x, y", "dtype": ("bfloat16",)}
    inputs = "torch.rand(32, 10), torch.randint(10, (32,))"
    forward = "return F.cross_entropy(x.float(), y), x.argmax(1)"
    problem = write_problem(forward, inputs, arguments="x, y")
    loss = "(x.float().logsumexp(1) - x.float().gather(1, y[:, None])[:, 0]).mean()"
    assert_passes(judge(problem, f"return [{loss}, x.max(1).indices]", **names))
    record = judge(problem, f"return {loss}, x.argmin(1)", **names)
    assert record.failures[0].output == "output 1"


def test_weights_match_by_seed_and_unit_weights_are_moved(write_problem, judge):
    problem = write_problem("return self.norm(self.linear(x))", init=NORM)
    assert_passes(judge(problem, NORMALISE + "    return y * self.gain + self.shift", OWN_NORM))
    record = judge(problem, NORMALISE + "    return y * self.gain", OWN_NORM)
    assert failed_cases(record) == ["weights/0"]
    bare = judge(problem, NORMALISE + "    return y", "self.dense = nn.Linear(96, 40)")
    assert bare.verdict == "pass" and "initial weights" in bare.labels


def test_a_solution_may_fold_its_weights_as_it_is_built(write_problem, judge):
    init = "self.gain = nn.Parameter(torch.ones(96))"
    problem = write_problem("return x * self.gain / 4", init=init)
    record = judge(problem, "return x * self.folded", init + "\nself.folded = self.gain / 4")
    assert record.verdict == "pass" and record.labels == []


def test_dropout_is_off_on_both_sides(write_problem, judge):
    problem = write_problem("return self.drop(x).tanh()", init="self.drop = nn.Dropout(0.3)")
    forward = "return (x * (torch.rand_like(x) > 0.3) / 0.7 if self.training else x).tanh()"
    record = judge(problem, forward)
    assert_passes(record)
    assert "eval mode" in record.labels


def test_batch_norm_uses_the_batch(write_problem, judge):
    init = "self.norm = nn.BatchNorm1d(96)"
    problem = write_problem("return self.norm(x)", init=init)
    assert "own/0" in failed_cases(judge(problem, "return self.norm.eval()(x)", init))


def test_every_call_starts_from_the_same_state_and_seed(write_problem, judge):
    init = "self.hidden = torch.randn(8, 96)"
    forward = "self.hidden = (self.hidden + x + torch.rand(96)).tanh()\nreturn self.hidden"
    assert_passes(judge(write_problem(forward, init=init), forward, init))


def test_a_doubled_gradient_fails_only_with_backward(write_problem, judge):
    problem = write_problem("return self.norm(self.linear(x)).relu()", init=NORM)
    forward = NORMALISE + "    return Scaled.apply(y * self.gain + self.shift).clamp(min=0)"
    doubled, right = (SCALED_GRADIENT.format(factor) for factor in (2, 1))
    assert_passes(judge(problem, forward, OWN_NORM, top=doubled))
    assert_passes(judge(problem, forward, OWN_NORM, top=right, backward=True))
    record = judge(problem, forward, OWN_NORM, top=doubled, backward=True)
    assert all(case.startswith("backward-") for case in failed_cases(record))
    assert record.failures[0].output == "gradient of input 0"


def test_gradients_of_weights_are_found_in_any_layout(write_problem, judge):
    problem = write_problem("return self.f(x)", init="self.f = nn.Linear(96, 40)")
    init = "f = nn.Linear(96, 40)\nself.b, self.w = f.bias, nn.Parameter(f.weight.T.contiguous())"
    record = judge(problem, "return x @ self.w + self.b", init, backward=True)
    assert record.verdict == "pass" and record.labels == ["backward"]
    record = judge(problem, "return x @ self.w.detach() + self.b", init, backward=True)
    assert record.failures[0].output == "gradient of weight f.weight"
    init = "f = nn.Linear(96, 40)\nself.w = nn.Parameter(torch.cat([f.weight.T, f.bias[None]]))"
    record = judge(problem, "return x @ self.w[:-1] + self.w[-1]", init, backward=True)
    assert record.verdict == "pass" and "some gradients" in record.labels


@pytest.mark.parametrize(
    ("forward", "why"),
    [
        ("(x + y).mean(1, keepdim=True).softmax(1)", "constant"),
        ("(x + y).clamp(min=5).clamp(max=5) - 5", "all zeros"),
        ("x.tanh()", "ignores input 1"),
        ("((x + y) - (x + y).mean(1, keepdim=True)).mean(1)", "zeros would pass"),
    ],
)
def test_a_weak_problem_is_never_a_silent_pass(write_problem, judge, forward, why):
    both = {"arguments": "x, y"}
    problem = write_problem(f"return {forward}", "torch.rand(8, 96), torch.rand(8, 96)", **both)
    record = judge(problem, f"return {forward}", **both)
    assert record.verdict == "pass" and "weak" in record.labels
    assert any(why in note for note in record.notes)


def test_only_the_problem_may_overwrite_its_input(write_problem, judge):
    assert_passes(judge(write_problem("return x.relu_()"), "return x.clamp(min=0)", backward=False))
    record = judge(write_problem("return x.relu()"), "return x.clamp_(min=0)")
    assert record.verdict != "pass" and "input tensor 0" in record.reason


def test_a_cache_that_the_problem_writes_is_checked_unless_it_is_scratch(write_problem, judge):
    both, inputs = {"arguments": "x, cache"}, "torch.rand(8, 96), torch.zeros(16, 96)"
    forward, sevens = "cache[:8] = x * 0.3\nreturn x + 1", "cache.fill_(7)\nreturn x + 1"
    record = judge(write_problem(forward, inputs, **both), sevens, **both)
    assert (record.verdict, record.failures[0].output) == ("wrong", "cache")
    assert "declare it scratch" in record.advice
    declared = write_problem(forward, inputs, **both, sizes="SCRATCH = ['cache']")
    assert judge(declared, sevens, **both).verdict == "pass"


def test_state_is_judged_over_several_calls(write_problem, judge):
    init = "self.hidden = torch.randn(8, 96)"
    problem = write_problem("self.hidden = (self.hidden + x).tanh()\nreturn self.hidden", init=init)
    assert failed_cases(judge(problem, "return (self.hidden + x).tanh()", init)) == ["calls/0"]


def test_zeros_do_not_pass_a_network_whose_budget_has_lost_all_meaning(write_problem, judge):
    layers = "[m for _ in range(48) for m in (nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU())]"
    init = f"self.layers = nn.Sequential(*{layers}, nn.Linear(32, 32))"
    problem = write_problem("return self.layers(x)", "torch.randn(2, 32)", init)
    assert judge(problem, "return torch.zeros_like(x)").verdict in ("untested", "wrong")


def test_float8_inputs_are_judged(write_problem, judge):
    problem = write_problem("return x.bfloat16() * 2", "torch.randn(8, 64).to(torch.float8_e4m3fn)")
    assert_passes(judge(problem, "return x.bfloat16() + x.bfloat16()"))
    assert failed_cases(judge(problem, "return x.bfloat16().abs() * 2"))[0] == "own/0"


def test_a_solution_may_expect_its_weights_to_be_loaded(write_problem, judge):
    init = "self.gain, self.shift = nn.Parameter(torch.{}(96)), nn.Parameter(torch.zeros(96))"
    problem = write_problem("return x * self.gain + self.shift", init=init.format("randn"))
    assert_passes(judge(problem, "return self.shift.addcmul(x, self.gain)", init.format("empty")))
    assert failed_cases(judge(problem, "return x * self.gain", init.format("empty"))) == [
        "weights/0"
    ]


def test_a_solution_may_keep_the_name_of_the_problems_class(write_problem, judge):
    assert_passes(judge(write_problem("return x * 2"), "return x + x", name="Model"))


def test_a_constructors_arguments_may_come_with_keywords(write_problem, judge):
    problem = write_problem("return x * 2")
    problem.write_text(f"{problem.read_text()}get_init_inputs = lambda: [[], {{}}]\n")
    assert_passes(judge(problem, "return x + x"))


def test_a_solution_may_use_its_problems_names(write_problem, judge):
    problem = write_problem("return x * gain", sizes="gain = 2")
    assert_passes(judge(problem, "return x.add(x, alpha=gain - 1)"))
