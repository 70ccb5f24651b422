import pytest

from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade

RELU = "\nimport torch\ndef kernel(x):\n    return torch.clamp(x, min=0)\n"


@pytest.fixture
def judge(server):
    """Grade a right ReLU that first runs `prelude`, in its worker."""

    def run(prelude, on=server, **settings):
        kernel = Kernel(source=Source("k.py", {"k.py": prelude + RELU}), defines="kernel")
        chosen = Settings(**{"seed": 1, "no_timing": True, "suite": ("opinfo",)} | settings)
        return grade(Task(TaskKey("aten.relu.default", "float32"), kernel), chosen, on)

    return run
