"""The interpreter's speed on kernels of vLLM, flash-linear-attention and Liger, unedited.

    python benchmarks/triton_speed.py --vllm WHEEL_CONTENTS --fla CHECKOUT --liger LIGER/src

It gives the CPU time of one call beside that of Triton's own interpreter. With `--verdicts` it
judges the first two at their own tests' shapes, and gives the time in imports of torch.
flash-linear-attention needs einops.
"""

import argparse
import ast
import enum
import importlib
import itertools
import os
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
import torch.nn.functional as F

import kerneljudge
from kerneljudge import cuda_means_cpu


def cpu_seconds(call):
    """Those of its child processes too, in which kernels are built."""

    def now():
        return sum(sum(resource.getrusage(who)[:2]) for who in (0, resource.RUSAGE_CHILDREN))

    start, result = now(), call()
    return now() - start, result


def stand_in(name, **names):
    vars(sys.modules.setdefault(name, ModuleType(name))).update(names)


def bare_packages(folder, innermost):
    """Packages without their `__init__`, which would import all their other kernels."""
    for parts in itertools.accumulate((part,) for part in innermost.split(".")):
        stand_in(".".join(parts), __path__=[str(folder.joinpath(*parts))], __version__="0")


def load_vllm(folder):
    """Its attention kernel, with stand-ins for the rest of vLLM, which needs a GPU."""
    import triton
    import triton.language as tl

    platform = mock.Mock(fp8_dtype=lambda: torch.float8_e4m3fn, is_cuda=lambda: True)
    platform.is_rocm = platform.is_xpu = lambda: False
    platform.is_device_capability_family = lambda family: family == 90
    tree = ast.parse((folder / "vllm/v1/kv_cache_interface.py").read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", "") == "KVQuantMode"]
    exec(compile(tree, "modes", "exec"), modes := dict(vars(enum)))
    bare_packages(folder, "vllm.v1.attention.ops")
    stand_in("vllm.envs", VLLM_BATCH_INVARIANT=False)
    stand_in("vllm.logger", init_logger=mock.Mock)
    stand_in("vllm.platforms", current_platform=platform)
    stand_in("vllm.triton_utils", triton=triton, tl=tl)
    stand_in("vllm.v1.kv_cache_interface", KVQuantMode=modes["KVQuantMode"])
    return importlib.import_module("vllm.v1.attention.ops.triton_unified_attention")


def paged_attention(folder, dtype, lengths):
    """`lengths` has each sequence's numbers of queries and of keys."""
    kernel = load_vllm(folder).unified_attention
    queries, keys = zip(*lengths, strict=True)
    starts = torch.tensor([0, *queries]).cumsum(0).int()

    def candidate(q, k, v, table):
        out, used = torch.empty_like(q), torch.tensor(keys, dtype=torch.int32, device=q.device)
        sizes = starts.to(q.device), max(queries), used, max(keys)
        kernel(
            q, k, v, out, *sizes, q.shape[-1] ** -0.5, True, (-1, -1), table, 0, None, None, None
        )
        return out

    def reference(q, k, v, table):
        results = []
        for own, pages, count in zip(q.split(queries), table, keys, strict=True):
            pages = pages[: -(-count // k.shape[1])]
            own_k, own_v = (
                cache[pages].flatten(0, 1)[:count].repeat_interleave(q.shape[1] // k.shape[2], 1)
                for cache in (k, v)
            )
            scores = torch.einsum("qhd,khd->hqk", own * q.shape[-1] ** -0.5, own_k).float()
            future = torch.ones(len(own), count, dtype=torch.bool).triu(count - len(own) + 1)
            weights = scores.masked_fill(future, -torch.inf).softmax(-1).to(v.dtype)
            results.append(torch.einsum("hqk,khd->qhd", weights, own_v))
        return torch.cat(results)

    caches = [torch.randn(2048, 16, 2, 128).to(dtype) for _ in "kv"]
    table = torch.randint(2048, (len(keys), -(-max(keys) // 16)), dtype=torch.int32)
    return candidate, reference, [torch.randn(sum(queries), 8, 128).to(dtype), *caches, table]


def chunked_gla(folder, shape):
    bare_packages(folder, "fla.ops")
    os.environ["TRITON_F32_DEFAULT"] = "ieee"  # as its test does
    with cuda_means_cpu():
        from fla.ops.gla import chunk_gla
    naive = runpy.run_path(str(folder / "fla/ops/gla/naive.py"))["naive_recurrent_gla"]
    q, k, v, gate = (torch.rand(shape).half() for _ in range(4))
    arguments = [q, k, v, F.logsigmoid(gate)]
    return lambda *args: chunk_gla(*args)[0], lambda *args: naive(*args)[0], arguments


def calls(options):
    attention, _, arguments = paged_attention(options.vllm, torch.float16, [(1, 328), (33, 163)])
    yield "vLLM's unified attention", lambda: attention(*arguments)
    gla, _, operands = chunked_gla(options.fla, (2, 256, 4, 60))
    yield "chunked GLA", lambda: gla(*operands)
    sys.path.insert(0, str(options.liger))
    with cuda_means_cpu():
        from liger_kernel import ops
    x = torch.randn(2048, 768).half()
    yield "Liger's softmax", lambda: ops.LigerSoftmaxFunction.apply(x)
    yield "Liger's squared ReLU", lambda: ops.LigerReLUSquaredFunction.apply(x)
    q, angles = torch.randn(2, 8, 512, 64).half(), torch.randn(1, 512, 64).half()
    yield "Liger's RoPE", lambda: ops.LigerRopeFunction.apply(q, q, angles.cos(), angles.sin())


def compare_interpreters(options):
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.interpreter import InterpretedFunction

    tritons_own, ratios = InterpretedFunction.run, []
    for name, call in calls(options):
        with cuda_means_cpu():
            call()  # it generates the IR
            ours = min(cpu_seconds(call)[0] for _ in range(3))
            with mock.patch.object(InterpretedFunction, "run", tritons_own):
                theirs = cpu_seconds(call)[0]
        ratios.append(theirs / ours)
        print(f"{name}: {ours:.3f} s against {theirs:.2f} s, {ratios[-1]:.0f}x", flush=True)
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.0f}x")


def judge(options):
    command = [sys.executable, "-c", "import torch"]
    unit = min(cpu_seconds(lambda: subprocess.run(command, check=True))[0] for _ in range(3))
    judging = partial(kerneljudge.check, seed=0)
    if options.verdicts == "assert_conforms":
        judging = kerneljudge.assert_conforms
    lengths = [(1, 1328), (5, 18), (129, 463)]
    for name, problem in {
        "vLLM's unified attention": paged_attention(options.vllm, torch.bfloat16, lengths),
        "chunked GLA": chunked_gla(options.fla, (2, 1024, 4, 60)),
    }.items():
        seconds, report = cpu_seconds(partial(judging, *problem))
        print(f"{name}: {seconds:.1f} s, or {seconds / unit:.1f} imports of torch\n{report}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for library in ("vllm", "fla", "liger"):
        parser.add_argument(f"--{library}", type=Path, required=True)
    parser.add_argument("--verdicts", choices=("check", "assert_conforms"))
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        (judge if options.verdicts else compare_interpreters)(options)


if __name__ == "__main__":
    main()
