"""Write a MADE-UP study, for trying `compare` and `plot`. No number in it was measured.

python examples/study/made_up.py FOLDER
"""

import csv
import random
import sys
from itertools import product
from pathlib import Path

from kerneljudge.study.table import COLUMNS

OPERATIONS = ["matmul", "softmax", "layer_norm", "conv2d", "attention", "cumsum", "gelu", "topk"]
KERNELS = [f"{name}_{size}" for name in OPERATIONS for size in ("small", "wide", "large")]
MODELS = {"aster-70b": 1.0, "birch-coder": 1.5, "cedar-mini": 0.7}  # their typical speedups
PACKETS = {"": (1.0, 1.0), "hints": (1.5, 1.1), "profiler": (1.15, 1.7)}  # on speed, on tokens


def episode(setup, kernel, speed, tokens):
    rng, own = random.Random(f"{setup}{kernel}"), random.Random(kernel)
    baseline = own.lognormvariate(0, 1)
    speedup = speed * own.lognormvariate(0.2, 0.6) * rng.lognormvariate(0, 0.3)
    answer = {"status": "failed", "baseline": "torch", "baseline_ms": round(baseline, 5)}
    if rng.random() < 0.72 + 0.1 * speed:
        answer |= {"status": "solved", "candidate_ms": round(baseline / speedup, 5)}
    yield {"row_kind": "answer", "kernel": kernel, **setup, **answer}
    spent = tokens * own.lognormvariate(0, 0.4) * rng.lognormvariate(0, 0.25)
    parts = {"tokens_fresh_input": 20_000, "tokens_cached_input": 50_000, "tokens_output": 6_000}
    counts = {name: round(count * spent) for name, count in parts.items()}
    yield {"row_kind": "episode", "kernel": kernel, **setup, **counts}


def setup_of(experiment, model, language, packet=""):
    name = "-".join(filter(None, (experiment, model, language, packet)))
    fields = {"experiment": experiment, "model": model, "language": language, "packet": packet}
    return {"setup": name, **fields}


def treatments():
    for model, language, packet, kernel in product(MODELS, ("cuda", "triton"), PACKETS, KERNELS):
        speed, tokens = PACKETS[packet]
        setup = setup_of("demo", model, language, packet)
        yield from episode(setup, kernel, speed * MODELS[model], tokens * MODELS[model] ** 0.5)


def repeats():
    for model, condition, slot in product(list(MODELS)[:2], ("t0", "default"), range(8)):
        setup = setup_of("repeat", model, "triton") | {"condition": condition, "slot": slot}
        for kernel in KERNELS[::6]:
            yield from episode(setup, kernel, MODELS[model], 1)


def compilers():
    for (name, speed), kernel in product({"inductor": 1.3, "tvm": 1.0}.items(), KERNELS):
        answer = next(episode({"setup": name}, kernel, speed, 1))
        yield answer | {"row_kind": "canon", "baseline": "", "baseline_ms": ""}


def scaling():
    setups = [setup_of("ranks", model, "triton") for model in MODELS] + [{"setup": "reference"}]
    for (place, setup), mode, kernel in product(
        enumerate(setups), ("strong", "weak"), KERNELS[::4]
    ):
        serial = random.Random(f"{setup}{kernel}").uniform(0.01, 0.05) * (1 + place)
        for ranks in (1, 2, 4, 8, 16):
            share = (
                serial + (1 - serial) / ranks if mode == "strong" else 1 + serial * (ranks - 1) / 3
            )
            lost = (place, mode, kernel, ranks) == (2, "strong", KERNELS[0], 8)
            times = {
                "scaling_single_rank_ns": 8e6,
                "scaling_ranked_ns": "" if lost else 8e6 * share,
            }
            point = {"scaling_mode": mode, "scaling_ranks": ranks, **times}
            yield {"row_kind": "scaling", "kernel": kernel, **setup, **point}


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "made-up.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows([*treatments(), *repeats(), *compilers(), *scaling()])
    (folder / "kernels.txt").write_text("\n".join(KERNELS) + "\n", encoding="utf-8")
    (folder / "repeat.txt").write_text("\n".join(KERNELS[::6]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
