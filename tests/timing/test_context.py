import os

import pytest

from kerneljudge.timing import context


def changes(during):
    read = context.ContextReader()
    before = read()
    during()
    return context.differences(before, read())


def test_a_thread_variable(monkeypatch):
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    found = changes(lambda: monkeypatch.setenv("MKL_NUM_THREADS", "3"))
    assert found == ["MKL_NUM_THREADS changed from unset to 3"]


def test_the_affinity(monkeypatch):
    cpus = {0, 1}
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cpus, raising=False)
    assert changes(lambda: cpus.remove(1)) == ["CPU affinity changed from 0,1 to 0"]


def test_the_governor(monkeypatch, tmp_path):
    file = tmp_path / "policy0" / "scaling_governor"
    file.parent.mkdir()
    file.write_text("performance\n")
    monkeypatch.setattr(context, "_CPU_POLICIES", tmp_path)
    found = changes(lambda: file.write_text("powersave\n"))
    assert found == ["CPU governor changed from performance to powersave"]


def test_a_library_that_loads_is_no_change():
    assert context.differences({"a": "1"}, {"a": "1", "pool": "4"}) == []


def test_a_lasting_change_of_the_canary_is_drift_and_a_spike_is_not():
    def drift(series):
        return context.canary_drift(context.canary_levels(series))

    assert "from 200 to 100 µs" in drift([2e-4] * 15 + [1e-4] * 15)
    assert drift([1e-4] * 14 + [9e-4] * 2 + [1.1e-4] * 14) is None
    assert drift([1e-4, 9e-4]) is None


def test_half_a_cpu_is_a_stretch_of_two(clock):
    def wall():
        clock.spend(0.002)
        return clock()

    assert context.load(wall, lambda: clock() / 2).stretch == pytest.approx(2, rel=0.1)
    assert "from 100% to 50%" in context.load_drift([1.0, 1.1, 2.0])
    assert context.load_drift([1.0, 1.3]) is None
