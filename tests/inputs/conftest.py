import pytest

from kerneljudge.worker.guards import repeats


@pytest.fixture
def few_repeats(monkeypatch):
    """Most tests are not about races, which take a thousand calls to find."""
    monkeypatch.setattr(repeats, "CALLS", 3)
