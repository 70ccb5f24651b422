"""A program or a script written against a release keeps working."""

import inspect
import json
import re
from dataclasses import fields
from pkgutil import resolve_name

import pytest

import kerneljudge
from kerneljudge.agent.summary import EpisodeSummary, Summary
from kerneljudge.cli import main
from kerneljudge.service import Grade
from kerneljudge.study.table import COLUMNS
from released import interface, lost_keys

RELEASED = interface()


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_flags(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    main([*command.split(), "--help"])
    offered = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", capsys.readouterr().out))
    assert set(RELEASED["flags"][command]) <= offered


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_call_keeps_its_parameters_and_needs_no_more(name):
    then = RELEASED["signatures"][name]
    now = inspect.signature(resolve_name(name)).parameters
    positional = [name for name, kind, _ in then if kind.startswith("POSITIONAL")]
    assert list(now)[: len(positional)] == positional
    assert {name for name, _, _ in then} <= set(now)
    required = {name for name, parameter in now.items() if parameter.default is parameter.empty}
    assert required <= {name for name, _, has_default in then if not has_default}


def test_names_and_fields_are_kept():
    assert all(getattr(kerneljudge, name) for name in RELEASED["all"])
    assert [field.name for field in fields(Grade)][: len(RELEASED["grade"])] == RELEASED["grade"]
    assert set(RELEASED["columns"]) <= set(COLUMNS)
    episode = {field.name: None for field in fields(EpisodeSummary)}
    summary = {field.name: None for field in fields(Summary)} | {"episodes": [episode]}
    assert lost_keys("solve", summary) == []


def test_suites_keeps_its_keys(capsys):
    main(["suites", "--ops", "relu", "--suite", "opinfo", "--json"])
    assert lost_keys("suites", json.loads(capsys.readouterr().out)) == []


@pytest.mark.slow
def test_bench_keeps_its_keys(tmp_path, cli):
    (tmp_path / "benches").mkdir()
    (tmp_path / "benches" / "one.py").write_text("def time_sum():\n    sum(range(100))\n")
    assert lost_keys("bench", json.loads(cli("bench", "benches", "--json").stdout)) == []
