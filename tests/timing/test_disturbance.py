"""The monitor, on a made-up /proc and /sys."""

import pytest

from kerneljudge.timing.disturbance import Monitor

ROUNDS = 100


@pytest.fixture
def watch(tmp_path, clock, monkeypatch):
    """One second on two CPUs. Times are in seconds; a thread is (ran, waited, switches)."""
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr("os.sysconf", lambda _: 100)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def state(threads, busy, stolen, files):
        for number, (ran, waited, switches) in enumerate(threads):
            line = f"{ran * 1e9:.0f} {waited * 1e9:.0f} {switches}"
            write(f"proc/self/task/{number}/schedstat", line)
        cpu = f"{100 + busy * 50:.0f} 0 0 9 0 0 0 {stolen * 50:.0f} 0 0"
        write("proc/stat", f"cpu {cpu}\ncpu0 {cpu}\ncpu1 {cpu}\ncpu2 {cpu}\nintr 1")
        for name, text in files.items():
            write(f"sys/fs/cgroup/{name}/cpu.stat", text)

    def run(threads, others=0.0, stolen=0.0, files=None):
        write("proc/self/cgroup", "2:cpu,cpuacct:/docker/a\n0::/pod/a\n")
        state([(0, 0, 0)], 0, 0, {})
        own = sum(thread[0] for thread in threads)
        monitor = Monitor(tmp_path, clock, lambda: own * clock())
        clock.spend(1)
        state(threads, own + others, stolen, files or {})
        return monitor.disturbance()

    return run


def test_an_idle_machine_and_one_that_tells_nothing_are_quiet(watch, tmp_path):
    assert watch([(1, 0.01, 3), (0.9, 0.01, 200)]).cause(ROUNDS) is None
    assert Monitor(tmp_path / "nothing").disturbance().cause(ROUNDS) is None


@pytest.mark.parametrize(("others", "behind"), [(0.5, "other programs"), (0.02, "its own threads")])
def test_waiting_for_a_core_is_laid_to_whoever_held_it(watch, others, behind):
    found = watch([(1, 0, 1), (0.3, 0.7, 10)], others=others)
    assert found.cause(ROUNDS) == f"it waited for a core for 70% of the time, behind {behind}"
    assert found.is_own_doing(ROUNDS) == (others < 0.1)


def test_a_lone_thread_is_disturbed_only_if_many_rounds_were_hit(watch):
    found = watch([(0.5, 0.5, 100)], others=1.5)
    assert (found.cause(1000), "50%" in found.cause(ROUNDS)) == (None, True)


def test_stolen_time_is_seen(watch):
    assert "gave 40% of its CPU time" in watch([(0.6, 0, 1)], stolen=0.4).cause(ROUNDS)


@pytest.mark.parametrize(
    "files",
    [{"pod": "nr_throttled 3\nthrottled_usec 300000"}, {"cpu,cpuacct": "throttled_time 300000000"}],
)
def test_a_quota_is_seen_in_either_version_of_control_groups(watch, files):
    assert "quota held it back for 30%" in watch([(0.7, 0, 1)], files=files).cause(ROUNDS)
