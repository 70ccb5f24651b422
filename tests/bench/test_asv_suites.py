"""Suites that were written for asv run unchanged."""

from contextlib import suppress

import psutil
import pytest

pytestmark = pytest.mark.slow


def test_all_five_kinds(write, bench):
    write("""
        class Kinds:
            timer = staticmethod(fake)
            def time_it(self): spend(0.25)
            def timeraw_it(self): return "time.sleep(0.02)", "import time"
            timeraw_it.repeat = 1
            def mem_it(self): return [0] * 10_000
            def peakmem_it(self): b"x" * (64 << 20)
            def peakmem_idle(self): pass
            def track_it(self): return 42
            track_it.unit = "flops"
            def TrackCamel(self): return 7
            def helper(self): raise AssertionError
    """)
    done = bench()
    found = done.by("name")
    assert (done.status, len(found)) == (0, 7)
    assert (found["time_it"]["value"], found["time_it"]["name"]) == (0.25, "m.Kinds.time_it")
    assert found["timeraw_it"]["value"] >= 0.02
    assert found["mem_it"]["value"] == pytest.approx(80_000, rel=0.01)
    extra = found["peakmem_it"]["value"] - found["peakmem_idle"]["value"]
    assert extra == pytest.approx(64 << 20, rel=0.1)
    assert (found["track_it"]["value"], found["track_it"]["unit"]) == (42, "flops")
    assert found["TrackCamel"]["value"] == 7
    assert "42 flops" in done.err


def test_names_in_a_package_found_through_its_configuration(write, command):
    write('{\n// a comment\n"benchmark_dir": "perf",\n}', "project/asv.conf.json")
    write("def time_top(): pass", "project/perf/__init__.py")
    write("class Base:\n    def time_base(self): pass", "project/perf/common.py")
    write("", "project/perf/deep/__init__.py")
    file = write(
        """
        import abc
        from asv_runner.benchmarks.mark import skip_benchmark
        from .. import common
        class Child(common.Base): pass
        class _Private(common.Base): pass
        class Abstract(abc.ABC):
            @abc.abstractmethod
            def time_never(self): pass
        @skip_benchmark
        def time_skipped(): pass
        def renamed(): pass
        renamed.benchmark_name = "other.track_renamed"
        """,
        "project/perf/deep/leaf.py",
    )
    leaf = ["deep.leaf.Child.time_base", "other.track_renamed"]
    assert command("project", "--list").out.split() == ["common.Base.time_base", *leaf, "time_top"]
    assert command(file, "--list").out.split() == leaf


def test_set_up_runs_outside_in_and_the_cache_is_made_once(write, bench, logged):
    write("""
        def setup(*cache): cache and log("module setup")
        def teardown(cache): log("module teardown")
        class Order:
            def setup_cache(self):
                log("cache")
                open("made", "w").close()
                return [5]
            def setup(self, cache): log("class setup")
            def teardown(self, cache): log("class teardown")
            def track_a(self, cache):
                log("call")
                return cache.pop() + os.path.exists("made")
            track_a.setup = lambda cache: log("function setup")
            def track_b(self, cache): return cache.pop()
    """)
    assert [row["value"] for row in bench().results] == [6, 5]
    setups = ["module setup", "class setup", "function setup"]
    assert logged()[:7] == ["cache", *setups, "call", "class teardown", "module teardown"]
    assert logged().count("cache") == 1


@pytest.mark.parametrize(("per", "sample"), [("call", "s c s c s c"), ("sample", "s c c c")])
def test_set_up_runs_before_every_call_or_once_a_sample(write, bench, logged, per, sample):
    write("""
        class Hooks:
            number, repeat, warmup_time, timer = 3, 2, 0, staticmethod(fake)
            def setup(self):
                log("s")
                spend(100)
            def time_it(self):
                log("c")
                spend(1)
    """)
    (result,) = bench("--setup-per", per).results
    assert logged() == sample.split() * 2
    assert (result["samples"], result["strategy"]["setup_per"]) == ([[1, 1]], per)


def test_every_way_to_skip(write, bench):
    write("""
        from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params
        class Skips:
            params, param_names = ["runs", "setup", "listed", "body", "nan"], ["how"]
            def setup(self, how):
                if how == "setup": raise NotImplementedError("too big")
            @skip_for_params([("listed",)])
            def track_it(self, how):
                if how == "body": raise SkipNotImplemented
                return float("nan") if how == "nan" else 1
    """)
    done = bench()
    assert [row["status"] for row in done.results] == ["ok"] + ["skipped"] * 4
    assert (done.status, done.err.count("n/a")) == (0, 4)
    assert done.by("how")["setup"]["reason"] == "too big"


def test_one_bad_cell_costs_only_itself(write, bench):
    write("""
        import signal, sys, time
        def time_it(how):
            print("chatter")
            if how == "raises": raise NotImplementedError("[red]in the body")
            if how == "quits": sys.exit(0)
            if how == "dies": os.kill(os.getpid(), signal.SIGKILL)
            if how == "hangs": time.sleep(600)
        time_it.params = ["first", "raises", "quits", "dies", "hangs", "last"]
        time_it.timeout = 2
    """)
    done = bench()
    statuses = [row["status"] for row in done.results]
    assert statuses == ["ok", "failed", "failed", "failed", "timeout", "ok"]
    assert done.status == 1
    for text in ("timed out", "failed", "[red]in the body", "signal 9", "longer than 2 s"):
        assert text in done.err


def test_a_benchmark_s_children_neither_hide_its_death_nor_outlive_its_timeout(
    write, bench, logged
):
    write("""
        import sys, time
        def track_it(how):
            assert sys.stdin.read() == ""
            if not (child := os.fork()):
                time.sleep(5 if how == "dies" else 600)
                os._exit(0)
            log(child)
            os._exit(4) if how == "dies" else time.sleep(600)
        track_it.params, track_it.timeout = ["dies", "hangs"], 3
    """)
    died, hung = bench().results
    assert ("status 4" in died["reason"], hung["status"]) == (True, "timeout")
    with suppress(psutil.NoSuchProcess):
        _, alive = psutil.wait_procs([psutil.Process(int(logged()[1]))], timeout=5)
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_a_module_or_cache_that_fails_costs_only_its_benchmarks(write, bench):
    write("import no_such_library", "suite/broken.py")
    write("""
        class Cached:
            def setup_cache(self): raise OSError("no data")
            def track_cached(self, cache): return 1
        def track_fine(): return 1
        def track_text(): return "fast"
    """)
    done = bench()
    found = done.by("name")
    assert (done.status, found["track_fine"]["status"]) == (1, "ok")
    assert found["track_cached"]["reason"] == "setup_cache: OSError: no data"
    assert "not a finite number" in found["track_text"]["reason"]
    assert "broken did not load: ModuleNotFoundError" in done.warnings


def test_names_that_asv_does_not_read_are_the_suite_s_own(write, bench):
    write("""
        from itertools import repeat
        class Simulation:
            max_time, setups = "noon", 0
            def setup(self):
                self.processes, self.number = ["a", "b"], 4
                self.setups += 1
            def time_it(self): log(self.setups)
        def track_it(): return 1
        track_it.number = "one"
    """)
    found = bench().by("name")
    assert (found["time_it"]["numbers"], found["track_it"]["status"]) == ([4], "ok")


def test_state_that_set_up_carries_over_is_kept(write, bench, logged):
    write("""
        class Carried:
            number, repeat, warmup_time, setups = 1, 4, 0, 0
            def setup(self):
                self.setups += 1
                if not hasattr(self, "lazy"):
                    self.lazy = []
                self.lazy.append(0)
            def time_it(self): log(self.setups, len(self.lazy))
    """)
    bench()
    assert logged() == ["1 1", "2 2", "3 3", "4 4"]
