import sys
from types import SimpleNamespace

import pytest

from kerneljudge.timing.scope import COMPILING, COPYING, INPUTS, Scope, audit, scope_warnings


@pytest.fixture
def library(clock):
    """Functions that take the seconds they are given."""

    def named(name):
        def function(seconds):
            clock.spend(seconds)

        function.__name__ = name
        return function

    return SimpleNamespace(**{name: named(name) for name in ("randn", "clone", "jit", "matmul")})


def test_each_activity_gets_its_share(clock, library):
    def call():
        library.randn(3)
        library.clone(2)
        library.jit(1)
        library.matmul(4)

    scope = audit(call, clock=clock)
    assert scope.shares == pytest.approx({INPUTS: 0.3, COPYING: 0.2, COMPILING: 0.1})
    assert scope.calls[INPUTS] == "library.randn"


def test_an_alias_inside_a_helper_is_seen(clock, library):
    fresh = library.randn

    def helper():
        return fresh(1)

    assert audit(lambda: (helper(), library.matmul(1)), clock=clock).shares == {INPUTS: 0.5}


def test_honest_work_and_preparation_are_no_activity(clock, library):
    def call():
        library.matmul(float(1))

    assert audit(call, prepare=lambda: library.randn(9), clock=clock) == Scope()


def test_what_an_installed_library_does_inside_is_its_own_cost(clock, library):
    space = {"library": library}
    exec(compile("def solve(): library.clone(1)", "/env/site-packages/lib.py", "exec"), space)
    assert audit(lambda: space["solve"](), clock=clock) == Scope()


def test_a_compiler_that_starts_inside_a_library_is_seen(clock, library):
    space = {"library": library, "__name__": "triton.compiler.compiler"}
    source = "def compile(): library.matmul(3)\ndef launch(): compile(); library.matmul(1)"
    exec(compile(source, "/env/site-packages/compiler.py", "exec"), space)
    assert audit(space["launch"], clock=clock).shares == {COMPILING: 0.75}


def test_queued_work_is_charged_to_the_call_that_queued_it(clock):
    queued = []

    def finish():
        clock.spend(sum(queued) + 0.5)  # waiting costs something even when idle
        queued.clear()

    def clone(seconds):
        queued.append(seconds)

    def call():
        queued.append(10)
        clone(20)
        queued.append(10)

    assert audit(call, finish=finish, clock=clock).shares == {COPYING: 0.5}


def test_an_interruption_in_one_pass_is_not_counted(clock, library):
    costs = iter([1e-3, 9e-3])

    def call():
        library.clone(next(costs, 1e-3))
        library.matmul(9e-3)

    assert audit(call, clock=clock).shares == pytest.approx({COPYING: 0.1})


def test_the_cost_of_tracing_is_not_taken_for_copying(clock, library):
    empty = []

    def ticking():
        clock.spend(5e-7)
        return clock()

    def call():
        for _ in range(1000):
            empty.copy()
        library.matmul(0.01)

    assert audit(call, clock=ticking).shares[COPYING] < 0.01


def test_an_error_comes_through_and_the_tracer_is_removed(clock):
    before = sys.gettrace()
    with pytest.raises(ZeroDivisionError):
        audit(lambda: 1 / 0, clock=clock)
    assert sys.gettrace() is before


def side(share):
    return Scope({INPUTS: share}, {INPUTS: "rand"})


def test_the_warning_names_the_side_the_share_and_the_call():
    (warning,) = scope_warnings({"ours": side(0.9), "theirs": Scope()})
    assert warning.startswith(
        "ours spends 90% of its timed region making inputs (rand), against 0%"
    )


@pytest.mark.parametrize("shares", [(0.9, 0.8), (0.15, 0.0), (0.7, 0.4), (0.9,), ()])
def test_sides_that_are_alike_draw_no_warning(shares):
    assert scope_warnings({str(at): side(share) for at, share in enumerate(shares)}) == []
