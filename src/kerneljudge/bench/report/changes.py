"""A run's changes and a run's origin in words, for the terminal and for pages."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from kerneljudge.bench.report.values import amount
from kerneljudge.stats.change import Change, ChangeVerdict
from kerneljudge.store.bench import BenchRun, source_of, thread_settings
from kerneljudge.store.bench_records import Project, Result

VERDICTS: tuple[ChangeVerdict, ...] = ("regressed", "improved", "within noise", "no change")
STYLES = {"regressed": "bold red", "improved": "bold green"}


def change_text(change: Change) -> str:
    """+5.1% [+4.0%, +6.2%]"""
    if change.low is None or change.high is None:
        return f"{change.value:+.1%}"
    return f"{change.value:+.1%} [{change.low:+.1%}, {change.high:+.1%}]"


def verdict_cell(change: Change) -> Text:
    return Text(change.verdict, STYLES.get(change.verdict, ""))


def before_text(result: Result) -> str:
    return amount(result.before.value, result.unit) if result.before else ""


def by_severity(results: Sequence[Result]) -> list[Result]:
    """Those that have a change: regressions first, and the largest of each verdict first."""
    ranked = [
        (VERDICTS.index(result.change.verdict), -abs(result.change.value), at)
        for at, result in enumerate(results)
        if result.change
    ]
    return [results[at] for *_, at in sorted(ranked)]


def headline(results: Sequence[Result]) -> str:
    """2 regressed, 14 no change, 1 failed"""
    counts = Counter(result.change.verdict for result in results if result.change)
    parts = [f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict]]
    statuses = Counter(result.status for result in results if not result.change)
    words = {
        "ok": "not compared" if counts else "measured",
        "failed": "failed",
        "timeout": "timed out",
        "skipped": "skipped",
        "missing": "missing",
    }
    parts += [f"{count} {words[status]}" for status, count in statuses.items()]
    return ", ".join(parts) or "no results"


def compared_with(results: Sequence[Result]) -> str | None:
    return next((result.baseline for result in results if result.baseline), None)


def facts(found: BenchRun) -> dict[str, str]:
    """Where, when and on what code the run took place."""
    run = found.run
    machine, git = run.provenance.machine, run.provenance.git
    project = next((result.project for result in found.results if result.project), None)
    earlier = next((r.before.project for r in found.results if r.before and r.before.project), None)
    commit = ""
    if git and git.commit and (project is None or project.in_checkout):
        commit = git.commit[:12] + (", with uncommitted changes" if git.dirty else "")
    threshold = run.settings.get("threshold")
    known = {
        "Source": source_of(run),
        "Started": run.started_at[:19].replace("T", " ") + " UTC",
        "State": "" if run.finished_at else "unfinished",
        "Commit": commit,
        "Project": _project_text(project),
        "Project before": _project_text(earlier),
        "Threshold": "" if threshold is None else f"{100 * threshold:g}%",
        "Machine": ", ".join(str(machine[k]) for k in ("name", "cpu", "device") if k in machine),
        "Versions": ", ".join(" ".join(pair) for pair in run.provenance.versions.items()),
        "Threads": ", ".join(f"{name}: {value}" for name, value in thread_settings(run).items()),
    }
    return {name: text for name, text in known.items() if text}


def _project_text(project: Project | None) -> str:
    if project is None:
        return ""
    # A checkout's path says nothing, and a worktree's is gone.
    where = "from the checkout" if project.in_checkout else f"from {project.path}"
    return " ".join(filter(None, (project.name, project.version, where)))
