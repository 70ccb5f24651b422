"""Your own loop around the judge: score several candidates, as a training step would."""

import kerneljudge

BODIES = ["x.abs()", "torch.where(x > 0, x, 0)", "torch.where(x < 0, 0, x)"]

with kerneljudge.Judge(timeout=30) as judge:
    print(judge.prompt("aten.relu.default"))
    for body in BODIES:
        source = f"import torch\n\ndef relu_kernel_impl(x):\n    return {body}\n"
        grade = judge.grade("aten.relu.default", source, timing=True)
        print(f"\n{body}: reward {grade.reward:.2f}\n{grade.feedback}")
