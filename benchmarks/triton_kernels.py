"""Verdicts on a CPU for Triton's tutorial kernels and Liger's, unedited.

    python benchmarks/triton_kernels.py --tutorials TRITON/python/tutorials --liger LIGER/src

Each is judged on ordinary inputs, forward and then with its gradients. `--search` also looks for
inputs that break it.
"""

import argparse
import ast
import sys
import time
from functools import partial
from itertools import takewhile
from pathlib import Path

import torch
import torch.nn.functional as F

import kerneljudge
from kerneljudge import cuda_means_cpu

DTYPES = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16")}


def definitions(file):
    """A tutorial's names, without the tests and benchmarks that follow them."""

    def defines(node):
        return not ast.unparse(node).startswith(("torch.manual_seed", "def test_", "@pytest"))

    tree = ast.parse(file.read_text())
    tree.body = list(takewhile(defines, tree.body))
    names = {"__name__": file.stem}
    with cuda_means_cpu():
        exec(compile(tree, file, "exec"), names)
    return names


def attention(q, k, v, causal):
    scores = q @ k.mT * 0.125
    if causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(future, float("-inf"))
    return scores.float().softmax(-1).to(q.dtype) @ v


def tutorials(folder, randn, dtype):
    """Each is a name, a candidate, a reference, arguments, and whether it has a backward."""
    softmax = definitions(folder / "02-fused-softmax.py")["softmax"]
    yield "softmax", softmax, lambda x: x.softmax(1), [randn(37, 781)], False
    # Whatever its operands, it returns float16.
    matmul = definitions(folder / "03-matrix-multiplication.py")["matmul"]
    operands = [randn(150, 90), randn(90, 130)]
    yield "matmul", matmul, lambda a, b: (a.float() @ b.float()).half(), operands, False
    norm = definitions(folder / "05-layer-norm.py")["layer_norm"]
    yield (
        "layer norm",
        lambda x, w, b: norm(x, w.shape, w, b, 1e-5),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-5),
        [randn(300, 200), randn(200), randn(200)],
        True,
    )
    fused = definitions(folder / "06-fused-attention.py")["attention"]
    for causal in (False, True) if dtype == torch.float16 else ():  # its only type
        yield (
            "causal attention" if causal else "attention",
            lambda q, k, v, causal=causal: fused(q, k, v, causal, 0.125, False),
            partial(attention, causal=causal),
            [randn(1, 2, 256, 64) for _ in range(3)],
            True,
        )


def rms_norm(x, w):
    return (x.float() * x.float().square().mean(-1, keepdim=True).add(1e-6).rsqrt()).to(x.dtype) * w


def rope(q, k, cos, sin):
    def rotated(x):
        first, second = x.chunk(2, -1)
        half_cos, half_sin = cos[:, None, :, : first.shape[-1]], sin[:, None, :, : first.shape[-1]]
        parts = first * half_cos - second * half_sin, second * half_cos + first * half_sin
        return torch.cat(parts, -1)

    return rotated(q), rotated(k)


def sparsemax(x):
    ordered = x.float().sort(-1, descending=True).values
    threshold = ((ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1)).amax(-1, keepdim=True)
    return (x - threshold).relu().to(x.dtype)


def liger(folder, randn, dtype):
    sys.path.insert(0, str(folder))
    with cuda_means_cpu():
        from liger_kernel import ops

    x, y, w, b = randn(24, 300), randn(24, 300), randn(300), randn(300)
    p, q = x.softmax(-1), y.softmax(-1)
    labels, angles = torch.randint(300, (24,)), randn(1, 9, 32)
    table = {
        "RMSNorm": (
            lambda x, w: ops.LigerRMSNormFunction.apply(x, w, 1e-6, 0.0, "llama", False),
            rms_norm,
            [x, w],
        ),
        "add + RMSNorm": (
            lambda x, r, w: ops.LigerFusedAddRMSNormFunction.apply(x, r, w, 1e-6),
            lambda x, r, w: (rms_norm(x + r, w), x + r),
            [x, y, w],
        ),
        "LayerNorm": (
            lambda x, w, b: ops.LigerLayerNormFunction.apply(x, w, b, 1e-5),
            lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-5),
            [x, w, b],
        ),
        "GroupNorm": (
            lambda x, w, b: ops.LigerGroupNormFunction.apply(x, w, b, len(w), 2, 1e-5),
            lambda x, w, b: F.group_norm(x, 2, w, b, 1e-5),
            [randn(2, 8, 64), randn(8), randn(8)],
        ),
        # Its squares are summed in the input's type, and this many pass float16's largest.
        "GroupNorm, large groups": (
            lambda x, w, b: ops.LigerGroupNormFunction.apply(x, w, b, len(w), 1, 1e-5),
            lambda x, w, b: F.group_norm(x, 1, w, b, 1e-5),
            [2 * randn(1, 8, 4096), randn(8), randn(8)],
        ),
        "softmax": (ops.LigerSoftmaxFunction.apply, lambda x: x.softmax(-1), [x]),
        "sparsemax": (lambda x: ops.LigerSparsemaxFunction.apply(x, -1), sparsemax, [x]),
        # These write over their inputs, so they are given copies.
        "SwiGLU": (
            lambda a, b: ops.LigerSiLUMulFunction.apply(a.clone(), b.clone()),
            lambda a, b: F.silu(a) * b,
            [x, y],
        ),
        "GeGLU": (
            lambda a, b: ops.LigerGELUMulFunction.apply(a.clone(), b.clone()),
            lambda a, b: F.gelu(a, approximate="tanh") * b,
            [x, y],
        ),
        "RoPE": (
            lambda q, k, cos, sin: ops.LigerRopeFunction.apply(q.clone(), k.clone(), cos, sin),
            lambda q, k, cos, sin: rope(q, k, cos.detach(), sin.detach()),
            [randn(2, 4, 9, 32), randn(2, 2, 9, 32), angles.cos(), angles.sin()],
        ),
        "cross entropy": (
            lambda x, labels: ops.LigerCrossEntropyFunction.apply(x.clone(), labels, None)[0],
            F.cross_entropy,
            [x, labels],
        ),
        "ReLU squared": (ops.LigerReLUSquaredFunction.apply, lambda x: x.relu().square(), [x]),
        "DyT": (
            ops.LigerDyTFunction.apply,
            lambda x, alpha, w, b: torch.tanh(alpha * x) * w + b,
            [x, randn(1), w, b],
        ),
        "total variation": (
            lambda p, q: ops.LigerTVDLossFunction.apply(p, q),
            lambda p, q: (p.float() - q.detach()).abs().sum() / (2 * len(p)),
            [p, q],
        ),
        "embedding": (
            ops.LigerEmbeddingFunction.apply,
            lambda table, rows: table[rows],
            [x, labels % 24],
        ),
    }
    for name, case in table.items():
        yield f"Liger {name}", *case, True


def with_gradients(function):
    """Its results, and the gradients of its first argument and of its one-dimensional weights."""

    def run(*args):
        wanted = [n for n, a in enumerate(args) if a.is_floating_point() and (not n or a.ndim == 1)]
        if len(args) == 3 and args[0].shape == args[2].shape:
            wanted = [0, 1, 2]
        args = [arg.detach().requires_grad_(n in wanted) for n, arg in enumerate(args)]
        results = function(*args)
        first = results[0] if isinstance(results, tuple) else results
        incoming = torch.randn(first.shape, generator=torch.Generator().manual_seed(0))
        # Exact in every type, so that the float64 run is given the same.
        incoming = incoming.bfloat16().half().to(first)
        return torch.autograd.grad(first, [args[n] for n in wanted], incoming)

    return run


def conforms(candidate, reference, args, precision):
    try:
        return kerneljudge.assert_conforms(candidate, reference, args, precision=precision, slack=8)
    except AssertionError as failure:
        return failure.report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tutorials", type=Path)
    parser.add_argument("--liger", type=Path)
    parser.add_argument("--only", default="", help="a part of the kernels' names")
    parser.add_argument("--dtype", default=",".join(DTYPES))
    parser.add_argument("--search", action="store_true")
    parser.add_argument("--assume", default="")
    options = parser.parse_args()
    for dtype in map(DTYPES.get, options.dtype.split(",")):
        torch.manual_seed(0)

        def randn(*shape, dtype=dtype):
            return torch.randn(shape).to(dtype)

        sources = [(tutorials, options.tutorials), (liger, options.liger)]
        kernels = (k for source, folder in sources if folder for k in source(folder, randn, dtype))
        for name, candidate, reference, args, backward in kernels:
            if options.only not in name:
                continue
            precision = "tf32" if (name, dtype) == ("matmul", torch.float32) else "full"
            trials = {"forward": partial(conforms, candidate, reference, args, precision)}
            if backward:
                both = map(with_gradients, (candidate, reference))
                trials["backward"] = partial(conforms, *both, args, precision)
            if options.search:
                terms = {"precision": precision, "assume": options.assume, "seed": 0}
                trials = {"search": partial(kerneljudge.check, candidate, reference, args, **terms)}
            for part, trial in trials.items():
                start = time.process_time()
                report = trial()
                seconds = time.process_time() - start
                print(f"{name}, {str(dtype)[6:]}, {part} ({seconds:.1f} s): {report}", flush=True)


if __name__ == "__main__":
    main()
