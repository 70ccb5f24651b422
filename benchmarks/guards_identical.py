"""Do the guards disturb the timings? Judge PyTorch's own operators as untrusted kernels.

python benchmarks/guards_identical.py [TRIALS]
"""

import sys
from collections import Counter

from kerneljudge.core.records import Kernel, Source, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.judge.grading import grade
from kerneljudge.process.server import Server

OPERATORS = ("aten.relu.default", "aten.mm.default", "aten._softmax.default", "aten.add.Tensor")


def main(trials):
    settings = Settings(suite=("opinfo",), allow_delegation=True)
    verdicts, covered = Counter(), 0
    with Server.start() as server:
        for trial in range(trials):
            name = OPERATORS[trial % len(OPERATORS)]
            source = Source("k.py", {"k.py": f"import torch\nkernel = torch.ops.{name}"})
            task = Task(TaskKey(name, "float32"), Kernel(source=source, defines="kernel"))
            record = grade(task, settings.resolved(), server)
            verdicts[record.speedup.verdict if record.speedup else record.reason] += 1
            covered += bool(record.speedup and record.speedup.low <= 1 <= record.speedup.high)
    print(f"{trials} trials: {dict(verdicts)}; {covered / trials:.0%} of intervals contain 1")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 80)
