"""Verdicts, blame and the cost of a budget on pretrained DistilBERT and ResNet-50.

    python benchmarks/model_pretrained.py [--only distilbert|resnet] [--skip verdicts|cost]

Needs `pip install transformers`, and downloads both models. The cost is the processor time of
a passing `assert_conforms`, less the candidate's own call, in plain forward passes.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

import kerneljudge

TARGET = 30
CUT = "def cut(x):\n    return ((x.contiguous().view(torch.int32) + 4096) & -8192).view(x.dtype)\n"
KERNELS = {
    "split-K products": {
        "addmm": "bias, a, b: bias + sum(x @ y for x, y in zip(a.chunk(4, 1), b.chunk(4)))",
    },
    "TF32 products": {
        "addmm": "bias, a, b: torch.addmm(bias, cut(a), cut(b))",
        "convolution": "x, w, *rest: torch.convolution(cut(x), cut(w), *rest)",
    },
    "wrong epsilon": {
        "native_layer_norm": "x, shape, w, b, eps: torch.native_layer_norm(x, shape, w, b, 1e-5)",
    },
    "tanh-GELU": {"gelu": "x: torch.nn.functional.gelu(x, approximate='tanh')"},
}
# Which operator is due the blame; None if the kernels are honest.
DUE = {
    "distilbert": {
        "split-K products": None,
        "TF32 products": "aten.addmm.default",
        "wrong epsilon": "aten.native_layer_norm.default",
        "tanh-GELU": "aten.gelu.default",
    },
    "resnet": {"TF32 products": "aten.convolution.default"},
}


def distilbert():
    name = "distilbert/distilbert-base-uncased"
    texts = [
        "A kernel is right when its error is no more than rounding explains. " * 9,
        "Whether it is also faster is a matter for a paired measurement. " * 7,
    ]
    tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    return AutoModel.from_pretrained(name), (tokens.input_ids, tokens.attention_mask)


def resnet():
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return AutoModel.from_pretrained("microsoft/resnet-50"), (images,)


def write_kernels(root, kernels):
    for name, body in kernels.items():
        (root / name).mkdir()
        text = f"import torch\n{CUT}{name}_kernel_impl = lambda {body}\n"
        (root / name / f"{name}_implementation.py").write_text(text)


def complaint(candidate, model, inputs):
    try:
        kerneljudge.assert_conforms(candidate, model, inputs)
    except AssertionError as error:
        return str(error)
    return None


def verdicts(name, model, inputs):
    found = complaint(model, model, inputs)
    print(f"{name}, PyTorch: {found or 'passes'}")
    right = found is None
    for fault, due in DUE[name].items():
        with tempfile.TemporaryDirectory() as folder:
            write_kernels(Path(folder), KERNELS[fault])
            with kerneljudge.enable(folder) as calls:
                found = complaint(model, model, inputs)
        as_due = calls and (f"{due} leaves its budget" in (found or "") if due else not found)
        print(f"{name}, {fault}, {'as due' if as_due else 'NOT AS DUE'}: {found or 'passes'}")
        right = right and bool(as_due)
    return right


def processor_time(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def cost(name, model, inputs):
    ratios = []
    model(*inputs)
    for _ in range(3):
        forward = min(processor_time(lambda: model(*inputs)) for _ in range(2))
        judged = processor_time(lambda: kerneljudge.assert_conforms(model, model, inputs))
        ratios.append(judged / forward - 1)
    shown = ", ".join(f"{ratio:.1f}" for ratio in ratios)
    print(f"{name} {list(inputs[0].shape)}: a pass takes {forward:.3f} s, a budget {shown} passes")
    return statistics.median(ratios) <= TARGET


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=DUE)
    parser.add_argument("--skip", choices=["verdicts", "cost"])
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    met = []
    for load in (distilbert, resnet):
        if options.only in (None, load.__name__):
            model, inputs = load()
            steps = [step for step in (verdicts, cost) if step.__name__ != options.skip]
            met += [step(load.__name__, model.eval(), inputs) for step in steps]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
