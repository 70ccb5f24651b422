import random
import threading
from functools import partial

import pytest

import kerneljudge
from kerneljudge.timing import devices, locks, paired
from kerneljudge.timing.disturbance import Disturbance
from kerneljudge.timing.ratio import paired_speedup
from kerneljudge.timing.sampler import CallArm, matched
from kerneljudge.timing.stopping import Pace


@pytest.fixture
def speedup(clock, monkeypatch):
    """`kerneljudge.speedup` on the fake clock, and on a machine as disturbed as it is told."""
    monkeypatch.setattr(paired, "CallArm", partial(CallArm, clock=clock))
    monkeypatch.setattr(paired, "sample_rounds", partial(paired.sample_rounds, clock=clock))

    def run(baseline, candidate, **disturbance):
        monkeypatch.setattr(paired.Monitor, "disturbance", lambda _: Disturbance(**disturbance))
        return kerneljudge.speedup(baseline, candidate)

    return run


def test_only_close_rivals_get_equal_batches():
    assert (matched([250, 125]), matched([250, 25])) == ([250, 250], [250, 25])


def test_a_machine_that_slows_down_favours_neither_side_and_is_no_warm_up(clock):
    arms = [clock.arm(lambda: 1e-3 * (1 + 5 * clock()))] * 2
    rounds = paired.sample_rounds(arms, Pace(), rng=random.Random(0), clock=clock)
    found = paired_speedup(*rounds.samples)
    assert (found.verdict, rounds.steady, rounds.settled_after) == ("cannot tell", True, 0)
    assert found.value == pytest.approx(1, abs=0.006)


def test_a_first_call_and_a_slow_start_are_left_out(clock, speedup):
    times = iter([30.0] + [3e-3] * 50)
    found = speedup(lambda: clock.spend(2e-3), lambda: clock.spend(next(times, 2e-3)))
    assert (found.value, found.verdict, found.warnings) == (pytest.approx(1), "cannot tell", ())
    assert "in this process" in found.covers


def test_a_time_that_keeps_changing_is_said_to(clock, speedup):
    found = speedup(lambda: clock.spend(1e-3), lambda: clock.spend(1e-3 * (1 + clock())))
    assert "never became steady" in found.warnings[0]
    assert clock() < 0.85


@pytest.mark.parametrize(("threads", "verdict"), [(1, "faster"), (2, "cannot tell")])
def test_a_thread_pool_that_waits_for_a_core_gets_no_verdict(clock, speedup, threads, verdict):
    sides = (lambda: clock.spend(6e-3), lambda: clock.spend(1e-3))
    found = speedup(*sides, waiting=0.7, threads=threads, switches=99, others=1.0)
    assert (found.verdict, "waited for a core" in found.warnings[0]) == (verdict, True)


def test_speedup_waits_for_a_library_that_its_first_call_starts(clock, speedup, monkeypatch):
    monkeypatch.setattr(devices, "_registered", {})
    queued = []

    def wait():
        clock.spend(sum(queued))
        queued.clear()

    def launch():
        kerneljudge.register_synchronizer("device", wait)
        queued.append(4e-3)

    found = speedup(lambda: clock.spend(1e-3), launch)
    assert (found.value, found.verdict) == (pytest.approx(0.25), "slower")


def test_speedup_holds_the_machine_whatever_tmpdir_says(clock, speedup, monkeypatch, tmp_path):
    waited = threading.Event()

    def rival():
        with locks.alone_on_machine(waited.set):
            pass

    other = threading.Thread(target=rival)

    def baseline():
        if other.ident is None:
            monkeypatch.setenv("TMPDIR", str(tmp_path))
            monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
            other.start()
            assert waited.wait(60)
        with locks.sharing_machine():  # its own thread must not wait for it
            clock.spend(1e-2)

    speedup(baseline, lambda: clock.spend(1e-2))
    other.join()
