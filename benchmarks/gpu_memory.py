"""Which of a folder's KernelBench problems would be judged and timed on a GPU of a given size.

    python benchmarks/gpu_memory.py KernelBench/level1

It needs no GPU: it applies the judge's memory formulas to a dry run of each problem. Where the
truth must be computed in slices, a run on two of its rows shows whether they allow that.
"""

import argparse
import math
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import torch

from kerneljudge.core.memory import show_size
from kerneljudge.formats.kernelbench import memory
from kerneljudge.formats.kernelbench.files import read_problem
from kerneljudge.formats.kernelbench.loading import load_problem
from kerneljudge.formats.kernelbench.runner import Placement
from kerneljudge.formats.kernelbench.survey import survey_shapes
from kerneljudge.numerics.formats import widen
from kerneljudge.numerics.tensors import map_tensors, tensors

GPU = "cuda"
SHORT = 24  # for spatial dimensions, which say nothing about rows


def independent_rows(problem):
    """How many rows the result has, or 0 if they cannot be computed apart."""
    with torch.device("meta"):
        model, inputs = problem.model(0), problem.inputs(0)
        result = model(*inputs)
        rows = len(result) if result.dim() else 0
        long = [t for t in tensors(inputs) if t.dim() and len(t) == rows]
    for cut in (long, long[:1]) if rows > 1 and long else ():
        for longest in (SHORT, math.inf):
            with suppress(RuntimeError):  # it does not take such sizes
                return rows if _rows_agree(model, inputs, cut, longest) else 0
    return 0


def _rows_agree(model, inputs, cut, longest):
    """Whether two rows of these inputs give the first row that one of them does."""
    model = model.to_empty(device="cpu").double()
    for weight in (*model.parameters(), *model.buffers()):
        weight.fill_(1)

    def drawn(tensor):
        shape = tensor.shape
        if any(tensor is t for t in cut):
            shape = (2, *shape[1:2], *(min(n, longest) for n in shape[2:]))
        return widen(torch.rand(shape).to(tensor.dtype))

    two = map_tensors(drawn, inputs)
    pairs = zip(inputs, two, strict=True)
    one = [new[:1] if any(old is t for t in cut) else new for old, new in pairs]
    first, alone = model(*two), model(*one)
    return len(first) == 2 and torch.allclose(first[:1], alone, rtol=1e-4, atol=1e-7)


def outcome(file, limit):
    problem = load_problem(read_problem(file), {})
    setup = survey_shapes(problem, Placement(torch.float32, "cpu"))
    needed = memory.timing_bytes(setup, GPU)
    if needed + memory.truth_bytes(setup)[1] >= limit:
        return "refused: too large", needed
    slices = memory.slices_needed(setup, GPU, limit)
    if slices > 1 and slices > independent_rows(problem):
        if memory.float64_fits(setup, GPU, limit):
            return "judged and timed, with a coarse budget", needed
        return "refused: its truth cannot be sliced", memory.truth_bytes(setup)[0]
    if not memory.two_workers_fit(setup, GPU, limit):
        return "judged and timed, without a clean worker's check of the clock", needed
    return "judged and timed", needed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gibibytes", type=float, default=78, help="free on the GPU; an H100's")
    parser.add_argument("--first", type=int, help="only so many problems")
    options = parser.parse_args()
    limit = memory.gpu_share(int(options.gibibytes * 2**30))
    found = defaultdict(list)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for file in sorted(options.folder.glob("*.py"))[: options.first]:
            kind, needed = outcome(file, limit)
            found[kind].append((needed, file.stem))
    for kind, problems in sorted(found.items()):
        print(f"{len(problems):3} {kind}. The largest:")
        for needed, name in sorted(problems, reverse=True)[:8]:
            print(f"      {name}: {show_size(needed)}")


if __name__ == "__main__":
    main()
