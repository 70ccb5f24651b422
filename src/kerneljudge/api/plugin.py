"""The pytest plugin: one seed for every `check`, no failure unseen, and the tightest margins."""

from collections.abc import Generator
from typing import Any

import pytest

from kerneljudge.api import session

_FLAG = "--kerneljudge-seed"
_SKIP_FLAG = "--kerneljudge-skip-untested"
_KEY = "kerneljudge"
_SHOWN = 5


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup(_KEY)
    group.addoption(_FLAG, type=int, metavar="N", help="replay the searches of an earlier run")
    group.addoption(
        "--kerneljudge-margins",
        type=int,
        default=_SHOWN,
        metavar="N",
        help=f"how many of the tightest margins to list (default {_SHOWN})",
    )
    group.addoption(
        _SKIP_FLAG, action="store_true", help="skip a test whose kernel could not be judged"
    )


def pytest_configure(config: pytest.Config) -> None:
    seed = getattr(config, "workerinput", {}).get(_KEY, config.getoption(_FLAG))
    config.pluginmanager.register(_Recorder(session.new_seed() if seed is None else seed))


class _Recorder:
    def __init__(self, seed: int) -> None:
        self._seed, self._outer = seed, (session.seed, session.listener)
        self._pending: list[dict[str, Any]] = []  # of the test that is running
        self._verdicts: list[dict[str, Any]] = []
        session.seed, session.listener = seed, self._listen

    def pytest_unconfigure(self) -> None:
        session.seed, session.listener = self._outer

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """pytest-xdist's workers take the same seed."""
        node.workerinput[_KEY] = self._seed

    def pytest_report_header(self) -> str:
        return f"kerneljudge: {_FLAG}={self._seed}"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """A report of no pass fails its test, unless the test has looked at it."""
        __tracebackhide__ = True
        session.unread.clear()
        try:
            result = yield
            for report in list(session.unread.values()):
                report.require()
        except session.NotJudged as untested:
            if item.config.getoption(_SKIP_FLAG):
                pytest.skip(str(untested.report))
            raise
        finally:
            session.unread.clear()
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        # On the report, they reach the controller from a worker too.
        report.kerneljudge, self._pending = self._pending, []
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._verdicts += [found | {"test": report.nodeid} for found in getattr(report, _KEY, ())]

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if not self._verdicts:
            return
        terminalreporter.section(_KEY)
        passes = [found for found in self._verdicts if found["verdict"] == "pass"]
        terminalreporter.line(f"{len(passes)} of {len(self._verdicts)} verdicts were passes.")
        if any(found["seed"] == self._seed for found in self._verdicts):
            terminalreporter.line(f"Replay with {_FLAG}={self._seed}")
        passes.sort(key=lambda found: -found["margin"])
        if tightest := passes[: config.getoption("--kerneljudge-margins")]:
            terminalreporter.line("Tightest margins (the share of the limit that was used):")
        for found in tightest:
            labels = f" [{', '.join(found['labels'])}]" if found["labels"] else ""
            terminalreporter.line(
                f"  {found['margin']:.2f}  {found['test']}  {found['name']}{labels}"
            )

    def _listen(self, name: str, report: Any) -> None:
        self._pending.append(
            {
                "name": name,
                "verdict": str(report.verdict),
                "margin": report.margin,
                "labels": list(report.labels),
                "seed": report.seed,
            }
        )
