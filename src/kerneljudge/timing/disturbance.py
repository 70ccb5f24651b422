"""Whether the machine let a timing run: what Linux says of waiting, stolen time and quotas.

Pairing cancels what slows both sides alike. But a thread pool waits for its slowest thread, so one
busy neighbour can slow a threaded baseline tenfold and leave a plain kernel as it was.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from kerneljudge.timing.sampler import Clock

# Shares of the wall time. Waiting is about 0.01 on an idle machine, and 0.5 or more on a busy one.
_WAITING, _STOLEN, _THROTTLED = 0.15, 0.15, 0.05
_OTHERS = 0.25  # of one CPU; /proc/stat counts in steps of 10 ms
_LEAST_STOLEN_SECONDS = 0.03
_WORKING = 0.02  # a thread that ran for less of the time took no part
_ROUNDS_HIT = 0.25  # a median shrugs off so many interruptions


@dataclass(frozen=True)
class Disturbance:
    waiting: float = 0.0  # the largest share of the time that one thread waited for a CPU
    threads: int = 1  # that worked
    switches: int = 0  # how often a thread had to get a CPU again
    others: float | None = None  # CPUs that other processes used
    stolen: float = 0.0  # the share of the CPUs' work that a hypervisor took
    throttled: float = 0.0  # the share of the time that a container's quota held it back

    def cause(self, rounds: int) -> str | None:
        """A clause, if a timing of so many rounds cannot be trusted."""
        if self.throttled > _THROTTLED:
            share = min(1, self.throttled)
            return f"a container's CPU quota held it back for {share:.0%} of the time"
        if self.stolen > _STOLEN:
            return f"the hypervisor gave {self.stolen:.0%} of its CPU time to other machines"
        if not self._waited(rounds):
            return None
        rivals = "its own threads" if self.is_own_doing(rounds) else "other programs"
        return f"it waited for a core for {min(1, self.waiting):.0%} of the time, behind {rivals}"

    def is_own_doing(self, rounds: int) -> bool:
        """Whether its threads waited only for each other, on an otherwise quiet machine."""
        quiet = self.throttled <= _THROTTLED and self.stolen <= _STOLEN
        return quiet and self._waited(rounds) and self.others is not None and self.others < _OTHERS

    def felt_in(self, turns: "Sequence[Waits]") -> Self:
        """This state of the machine, with the waits of one process's turns but the worst few."""
        shares = sorted((turn.waited / turn.seconds for turn in turns), reverse=True)
        return replace(
            self,
            waiting=shares[int(_ROUNDS_HIT * len(shares))],
            threads=max(turn.threads for turn in turns),
            switches=sum(turn.switches for turn in turns),
        )

    def _waited(self, rounds: int) -> bool:
        if self.threads <= 1 and self.switches <= _ROUNDS_HIT * rounds:
            return False
        return self.waiting > _WAITING


class _Thread(NamedTuple):
    ran: float
    waited: float
    switches: int


class _Cpus(NamedTuple):
    """Seconds, summed over the CPUs that this process may use."""

    busy: float
    stolen: float


class Waits(NamedTuple):
    """How a process's threads fared during some seconds."""

    seconds: float
    waited: float  # for a CPU, by the thread that waited longest
    threads: int  # that worked
    switches: int
    cpu_clock: float  # the process's own, at the end


class ThreadMonitor:
    """Watches this process's threads from the moment that it is made."""

    def __init__(self, root: Path = Path("/"), clock: Clock = time.perf_counter) -> None:
        self._tasks, self._clock = root / "proc/self/task", clock
        self._threads, self._start = self._read(), clock()

    def waits(self) -> Waits:
        seconds = max(self._clock() - self._start, 1e-9)
        threads = []
        for name, now in self._read().items():
            then = self._threads.get(name, _Thread(0, 0, 0))
            ran, waited = now.ran - then.ran, now.waited - then.waited
            threads.append(_Thread(ran, waited, now.switches - then.switches))
        return Waits(
            seconds,
            waited=max((thread.waited for thread in threads), default=0.0),
            threads=max(1, sum(thread.ran > _WORKING * seconds for thread in threads)),
            switches=sum(thread.switches for thread in threads),
            cpu_clock=time.process_time(),
        )

    def _read(self) -> dict[str, _Thread]:
        threads = {}
        with suppress(OSError):
            for task in self._tasks.iterdir():
                with suppress(OSError, ValueError):  # a thread may end meanwhile
                    ran, waited, switches = map(int, (task / "schedstat").read_bytes().split())
                    threads[task.name] = _Thread(ran * 1e-9, waited * 1e-9, switches)
        return threads


class Monitor:
    """Watches this process and its machine, from the moment that it is made.

    What a system hides counts as quiet.
    """

    def __init__(
        self,
        root: Path = Path("/"),
        clock: Clock = time.perf_counter,
        cpu_clock: Clock = time.process_time,
    ) -> None:
        self._root, self._cpu_clock = root, cpu_clock
        self._throttled, self._cpus = self._read_throttled(), self._read_cpus()
        self._threads, self._cpu_start = ThreadMonitor(root, clock), cpu_clock()

    def disturbance(self) -> Disturbance:
        waits, own = self._threads.waits(), self._cpu_clock() - self._cpu_start
        cpus = self._read_cpus()
        busy, stolen = cpus.busy - self._cpus.busy, cpus.stolen - self._cpus.stolen
        machine = Disturbance(
            others=max(0.0, busy - own) / waits.seconds if cpus.busy else None,
            stolen=stolen / (busy + stolen) if stolen >= _LEAST_STOLEN_SECONDS else 0.0,
            throttled=(self._read_throttled() - self._throttled) / waits.seconds,
        )
        return machine.felt_in([waits])

    def _read_cpus(self) -> _Cpus:
        busy = stolen = 0
        with suppress(OSError, ValueError):
            lines = (self._root / "proc/stat").read_bytes().splitlines()
            allowed = {b"cpu%d" % cpu for cpu in os.sched_getaffinity(0)}
            for name, *ticks in map(bytes.split, lines):
                if name in allowed:
                    user, nice, system, _, _, irq, soft_irq, steal = map(int, ticks[:8])
                    busy += user + nice + system + irq + soft_irq
                    stolen += steal
        tick = 1 / os.sysconf("SC_CLK_TCK")
        return _Cpus(busy * tick, stolen * tick)

    def _read_throttled(self) -> float:
        """Seconds so far, for this process's control group and those above it."""
        seconds = 0.0
        for folder in self._control_groups():
            with suppress(OSError, ValueError):
                lines = (folder / "cpu.stat").read_bytes().splitlines()
                counts = {name: int(count) for name, count in map(bytes.split, lines)}
                seconds += counts.get(b"throttled_usec", 0) * 1e-6  # cgroup v2
                seconds += counts.get(b"throttled_time", 0) * 1e-9  # v1
        return seconds

    def _control_groups(self) -> set[Path]:
        folders = set()
        with suppress(OSError, ValueError):
            for line in (self._root / "proc/self/cgroup").read_text("utf-8").splitlines():
                _, controllers, name = line.split(":", 2)
                if not controllers or "cpu" in controllers.split(","):
                    mount, group = (
                        self._root / "sys/fs/cgroup" / controllers,
                        Path(name.lstrip("/")),
                    )
                    folders |= {mount / each for each in (group, *group.parents)}
        return folders
