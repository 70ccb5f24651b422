"""Only what a kernel's code needs travels, and only its code is shown."""

import pytest

from kerneljudge.cli import main
from kerneljudge.core.problem import Plan
from kerneljudge.core.python_files import read_with_neighbours
from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import Settings
from kerneljudge.formats.aten.folders import read_kernels
from kerneljudge.judge.grading import blank_record
from kerneljudge.judge.plan import make_plan
from kerneljudge.judge.runs.running import start
from kerneljudge.privacy import masked
from kerneljudge.store.database import open_store
from kerneljudge.store.runs import save_task

AROUND = {
    "credentials.json": "{}",
    "notes.json": "{}",
    "k.json": "{}",
    "private/keys.env": "",
    "upload.py": "",
    "helper.py": "import deeper",
    "deeper.py": "",
    "token_ids.npy": "",
    "tables/sines.bin": "",
    "configs/sm80.json": "{}",
    "csrc/add.cu": '#include "../include/warp.cuh"\n// see notes.json',
    "csrc/unused.cu": "",
    "include/warp.cuh": "",
    "package/__init__.py": "",
    "package/inner.py": "",
    "package/accounts.json": "{}",
    "loose/part.py": "",
    "loose/other.py": "",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def names(source):
    return {*source.files, *source.binaries} - {source.entry}


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("# upload.py reads notes.json and tables/sines.bin", ""),
        ("'''notes.json'''\nprint('run upload.py on notes.json')", ""),
        ("if __name__ == '__main__':\n    import upload; open('notes.json')", ""),
        ("open('credentials.json'); open('private/keys.env'); open('../above.json')", ""),
        ("open(f'{name}.json', 'w')", "k.json"),
        ("import helper", "helper.py deeper.py"),
        ("importlib.import_module('deeper')", "deeper.py"),
        ("from package import inner", "package/__init__.py package/inner.py"),
        ("from loose import part", "loose/part.py"),
        ("sys.path.append(here / 'loose'); import part", "loose/part.py"),
        ("load(here / 'token_ids.npy', 'tables/sines.bin')", "token_ids.npy tables/sines.bin"),
        ("open(f'{here}/configs/{arch}.json')", "configs/sm80.json"),
        ("build(here / 'csrc' / 'add.cu')", "csrc/add.cu include/warp.cuh"),
        ("os.system(f'nvcc {here}/csrc/add.cu -o a.so')", "csrc/add.cu include/warp.cuh"),
    ],
)
def test_a_file_travels_only_if_the_code_needs_it(tmp_path, code, needed):
    write(tmp_path / "work", AROUND | {"k.py": code, "../above.json": "{}"})
    assert names(read_with_neighbours(tmp_path / "work" / "k.py")) == set(needed.split())


def test_a_kernel_folder_leaves_its_other_files_behind(tmp_path):
    own = {"relu/relu_implementation.py": "import helper", "relu/relu.c": "", "relu/log.json": ""}
    write(tmp_path, AROUND | own)
    source = read_kernels(tmp_path)["aten.relu.default"].source
    assert names(source) == {"helper.py", "deeper.py", "relu/relu.c"}


def test_a_prompt_has_no_data_and_no_secret(tmp_path):
    problem = """import json, pathlib, torch
HF_TOKEN = "invented-token"
SCALE = json.loads(pathlib.Path(__file__).with_name("table.json").read_text())["invented-data"[9:]]
reference = lambda x: x * SCALE
get_inputs = lambda: [torch.randn(8)]"""
    write(tmp_path, {"p.py": problem, "table.json": '{"data": 2, "owner": "invented-owner"}'})
    plan = make_plan("aten", Settings(problems=tmp_path / "p.py"))
    prompt = open_problem(plan.tasks[0], plan.settings).statement()
    assert "x * SCALE" in prompt
    assert "invented-token" not in prompt and "invented-owner" not in prompt


def test_a_report_does_not_show_the_data_that_a_store_already_holds(tmp_path):
    files = {"k.py": "api_key = 'invented-1'  # mine", "a.json": "invented-2", "b/c": "invented-3"}
    task = Task(TaskKey("aten.relu.default", "float32"), Kernel(source=Source("k.py", files)))
    with open_store(tmp_path / "s.db", create=True) as store:
        run = start(store, Plan("k.py", Settings(), [task]))
        save_task(store, run, blank_record(task, Settings()))
    assert main(["report", "--store", str(tmp_path / "s.db"), "--out", f"{tmp_path}/r.html"]) == 0
    page = (tmp_path / "r.html").read_text()
    assert "# mine" in page and "a.json" in page and "invented" not in page


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('os.environ["WANDB_API_KEY"] = "abcdef123"', 'os.environ["WANDB_API_KEY"] = "***"'),
        ("login(token='hf_abcdefgh')", "login(token='***')"),
        ("https://me:word@example.org/a", "https://***@example.org/a"),
        ("autotune(key=['n_tokens']); key = 'row_major'; num_tokens = 'dynamic'", None),
    ],
)
def test_secrets_are_masked_and_a_kernels_own_words_are_not(text, shown):
    assert masked(text) == (shown or text)
