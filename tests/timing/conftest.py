import pytest

from kerneljudge.timing.disturbance import Disturbance


class FakeClock:
    """Stands still unless something spends time on it."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now

    def spend(self, seconds):
        self.now += seconds

    def arm(self, seconds):
        """An arm whose every call takes `seconds`, which may be a function."""

        def run(number):
            total = number * (seconds() if callable(seconds) else seconds)
            self.spend(total)
            return total

        return run


class QuietMonitor:
    def disturbance(self):
        return Disturbance()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("kerneljudge.timing.paired.Monitor", QuietMonitor)
    return FakeClock()
