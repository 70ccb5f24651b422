"""A fault of the machine is never a kernel's, and a damaged cache mends itself."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from kerneljudge import config
from kerneljudge.core.records import Source
from kerneljudge.formats.aten import opinfo
from kerneljudge.process import builds
from kerneljudge.process.jail import Jail
from kerneljudge.torchapi import overloads

BUILT = "import os, pathlib\nbuilt = pathlib.Path(os.environ['TRITON_CACHE_DIR'])\n"


def test_a_cache_that_cannot_be_written_gives_way_to_another(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNELJUDGE_CACHE", str(tmp_path / "file"))
    (config.cache_folder("builds") / "written").touch()
    assert "cannot be written" in capsys.readouterr().err


def test_a_user_without_a_home_has_a_cache(monkeypatch):
    def unknown():
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.setattr(Path, "home", unknown)
    for name in ("KERNELJUDGE_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert config.cache_folder("rates").is_dir()


def test_a_worker_whose_builds_folder_is_unusable_builds_in_its_scratch(tmp_path):
    source = Source("k.py", {"k.py": ""})
    builds.folder_of(tmp_path, source).touch()
    assert Jail(tmp_path / "scratch", tmp_path, False)._claim(source).parent.name == "scratch"


@pytest.mark.slow
def test_a_damaged_build_is_made_again(judge, tmp_path):
    prelude = f"""# {tmp_path}\n{BUILT}
if not built.exists():
    built.write_text("whole")
    pathlib.Path("{tmp_path}/where").write_text(str(built))
assert built.read_text() == "whole"
"""
    assert judge(prelude).verdict == "pass"
    Path((tmp_path / "where").read_text()).write_text("wh")
    assert judge(prelude).verdict == "pass"


@pytest.mark.slow
def test_a_worker_that_is_killed_once_is_tried_again(judge, tmp_path):
    mark = f"pathlib.Path('{tmp_path}/killed')"
    prelude = f"{BUILT}if not {mark}.exists(): {mark}.touch(); os.kill(os.getpid(), 9)"
    assert judge(prelude).verdict == "pass"


@pytest.mark.slow
def test_a_full_disk_is_believed_only_if_the_judge_sees_it(judge, monkeypatch):
    prelude = "raise OSError(28, 'No space left on device')"
    assert judge(prelude).verdict == "error"
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    record = judge(prelude)
    assert (record.verdict, record.judge_failed) == ("untested", True) and "full" in record.reason


@pytest.mark.slow
def test_a_missing_compiler_leaves_a_kernel_untested(judge, monkeypatch):
    prelude = "import subprocess; subprocess.run(['cc'], env={'PATH': '/nowhere'})"
    monkeypatch.setattr(shutil, "which", lambda name: "/usr/bin/cc")
    assert judge(prelude).verdict == "error"
    monkeypatch.setattr(shutil, "which", lambda name: None)
    record = judge(prelude)
    assert record.verdict == "untested" and "needs cc" in record.reason


@pytest.mark.slow
def test_a_worker_that_cannot_start_blames_no_kernel(judge, monkeypatch):
    monkeypatch.setattr(
        "kerneljudge.judge.trial.replace", lambda task, **_: replace(task, format="?")
    )
    record = judge("")
    assert record.judge_failed and "a worker could not start" in record.reason


@pytest.mark.parametrize("damaged", ["index.json", "aten.relu.default.msgpack"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"\x90")])
def test_a_damaged_harvest_is_made_again(tmp_path, monkeypatch, damaged, damage):
    whole, copy = opinfo.samples("float32", "cpu"), tmp_path / "cpu-float32"

    def harvest(folder):
        folder.mkdir(exist_ok=True)
        for name in ("index.json", "aten.relu.default.msgpack"):
            shutil.copy(whole.folder / name, folder)

    harvest(copy)
    damage(copy / damaged)
    monkeypatch.setattr(opinfo, "_harvest", harvest)
    monkeypatch.setattr(opinfo, "_folder", lambda dtype, device: copy)
    relu = overloads("relu")[0]
    assert len(opinfo.samples.__wrapped__("float32", "cpu").calls(relu)) == len(whole.calls(relu))


@pytest.mark.parametrize("edited", ["process/wire.py", "torchapi.py", "formats/aten/harvest.py"])
def test_the_harvest_is_keyed_on_the_code_that_makes_it(monkeypatch, edited):
    before, read = opinfo._folder("float32", "cpu"), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * path.match(edited))
    assert opinfo._folder("float32", "cpu") != before


def test_a_harvest_for_the_cpu_sees_no_gpu_and_no_test_switch(monkeypatch):
    monkeypatch.setenv("PYTORCH_TEST_WITH_SLOW", "1")
    environment = opinfo._environment("cpu")
    assert environment["CUDA_VISIBLE_DEVICES"] == "" and "PYTORCH_TEST_WITH_SLOW" not in environment
