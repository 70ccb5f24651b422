"""Replies, usage reports and study files."""

from pathlib import Path

import pytest

from kerneljudge.api.judge.replies import last_code_block
from kerneljudge.cli import main
from kerneljudge.errors import InputError
from kerneljudge.solve.chat import read_tokens
from kerneljudge.solve.options import Access
from kerneljudge.solve.study_file import read_study
from kerneljudge.store.episodes import Tokens

EXAMPLE = Path(__file__).parents[2] / "examples/solve/study.toml"
URL = "http://127.0.0.1:1/v1"  # never asked
STUDY = f'ops = "relu"\nbase-url = "{URL}"\nmodels = ["m"]\n'


@pytest.mark.parametrize(
    "reply",
    [
        "```python\nx = 1\n```",
        "```\ny = 0\n```\nBetter:\n```py\nx = 1\n```\nDone.",
        "```python\r\nx = 1\r\n```\r\n",
        "Here: ```python\nx = 1\n```",
        '```python title="k.py"\nx = 1\n```',
        "1. Save this:\n   ```python\n   x = 1\n   ```",
        "~~~python\nx = 1\n~~~",
        "```python\nx = 1```",
        "```python\nx = 1\n",
        "```python\nx = 1\n```\n```",
        "Use ```where``` for it.\n```python\nx = 1\n```",
        "<think>\n```python\ny =\n</think>\n```python\nx = 1\n```",
    ],
)
def test_the_last_block_is_found(reply):
    assert last_code_block(reply) == "x = 1\n"


def test_a_longer_fence_holds_a_shorter_one():
    code = 'x = """\n```\n"""\n'
    assert last_code_block(f"````python\n{code}````") == code


def test_a_reply_cut_off_counts_only_if_its_code_ended():
    whole = "```python\nx = 1\n```\n"
    assert last_code_block(f"{whole}This works becau", truncated=True) == "x = 1\n"
    assert last_code_block(f"{whole}Better:\n```python\nx =", truncated=True) is None
    assert last_code_block(f"<think>{whole}", truncated=True) is None
    assert last_code_block("```python\n\n```") is None


@pytest.mark.parametrize(
    ("more", "tokens"),
    [
        ({}, Tokens(10, 0, 2)),
        ({"prompt_tokens_details": None}, Tokens(10, 0, 2)),
        ({"prompt_tokens_details": {"cached_tokens": 4}}, Tokens(6, 4, 2)),
        ({"prompt_cache_hit_tokens": 4}, Tokens(6, 4, 2)),
        ({"completion_tokens": 0}, Tokens(10, 0, 0)),
        ({"completion_tokens": None}, None),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": -1}, None),
        ({"prompt_tokens_details": {"cached_tokens": 11}}, None),
    ],
)
def test_usage(more, tokens):
    assert read_tokens({"prompt_tokens": 10, "completion_tokens": 2} | more) == tokens


def test_the_example_study_reads_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = read_study(EXAMPLE, Access(base_url=f"{URL}/chat/completions/", concurrency=9))
    assert [(setup.name("tips"), setup.condition) for setup in study.setups] == [
        ("tips-smollm2-135m-pytorch", "default"),
        ("tips-smollm2-135m-pytorch-tips", "tips"),
    ]
    assert (study.models[0].base_url, study.access.concurrency) == (URL, 9)
    assert study.settings.tag_file == EXAMPLE.with_name("kernels.txt")


def test_a_study_as_people_type_it(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.md").write_text(name.upper())
    more = 'Packets = "None, a.md + b.md"\ntemperatures = [0.0, "Default"]\nHide_Score = true\n'
    (file := tmp_path / "e.toml").write_text(STUDY + more, encoding="utf-8-sig", newline="\r\n")
    study = read_study(file, Access())
    assert [setup.condition for setup in study.setups] == ["t0", "default", "t0", "a+b"]
    assert study.setups[-1].packet.text == "A\n\nB"
    assert (study.design.experiment, study.harness) == ("e", "blind")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("atempts = 2", "Did you mean attempts"),
        ("slots = 0", "slots must be 1 or more"),
        ('slots = "many"', "slots"),
        ('languages = ["rust"]', "Unknown language 'rust'"),
        ("languages = []", "is empty"),
        ('packets = ["gone.md"]', "gone.md"),
        ("temperatures = [-1]", "not '-1'"),
        ('model = "n"', "given twice"),
        ('api-key = "x"', "does not belong in a file"),
        ("problems = 3", "problems"),
        ("slots = ", "line 4"),
    ],
)
def test_a_bad_study_names_the_file_and_the_cause(tmp_path, line, words):
    (file := tmp_path / "e.toml").write_text(f"{STUDY}{line}\n")
    with pytest.raises(InputError, match=words) as caught:
        read_study(file, Access())
    assert str(caught.value).startswith(str(file))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--ops", "relu", "--model", "m"], "--base-url"),
        (["--ops", "relu", "--base-url", URL], "--model"),
        (["--model", "m", "--base-url", URL], "--ops"),
        (["--ops", "relu", "--model", "m", "--base-url", "127.0.0.1:1"], "takes an address"),
        (["--ops", "relu", "--model", "m", "--base-url", f"{URL}?key=hush"], "no query"),
        ([str(EXAMPLE), "--slots", "1"], "belong in it"),
    ],
)
def test_bad_flags(flags, words, capsys):
    assert main(["solve", *flags]) == 2
    message = capsys.readouterr().err
    assert words in message and "hush" not in message
