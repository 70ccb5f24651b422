"""The slack that chunked scans need against their recurrent references.

    python benchmarks/numerics_scans.py --fla CHECKOUT --mamba CHECKOUT

It takes the PyTorch forms from checkouts of fla-org/flash-linear-attention and
state-spaces/mamba. Neither needs to be installed; einops does.
"""

import argparse
import ast
from pathlib import Path

import torch
from torch.nn import functional

from kerneljudge import assert_conforms

HEADS, WIDTH = 2, 16
# Folder under fla/ops, the chunked form, the recurrent one, their arguments, and heads first?
FLA = [
    ("linear_attn", "naive_chunk_linear_attn", "naive_recurrent_linear_attn", "q k v", False),
    ("simple_gla", "naive_chunk_simple_gla", "naive_recurrent_simple_gla", "q k v g", False),
    ("hgrn", "naive_chunk_hgrn", "naive_recurrent_hgrn", "x g", False),
    ("delta_rule", "delta_rule_chunkwise", "delta_rule_recurrence", "q k v beta", True),
    (
        "gated_delta_rule",
        "naive_chunk_gated_delta_rule",
        "naive_recurrent_gated_delta_rule",
        "q k v g beta",
        False,
    ),
    ("comba", "naive_chunk_comba", "naive_recurrent_comba", "q k v p g beta", False),
    ("kda", "naive_chunk_kda", "naive_recurrent_kda", "q k v g beta", False),
    ("gdn2", "naive_chunk_gdn2", "naive_recurrent_gdn2", "q k v g b w", False),
    ("generalized_delta_rule/iplr", "iplr_chunkwise", "iplr_recurrence", "q k v alpha beta", True),
    (
        "generalized_delta_rule/dplr",
        "dplr_chunkwise",
        "dplr_recurrence",
        "q k v alpha beta gk",
        True,
    ),
]


def functions_of(file):
    """Its functions, without the imports that need a GPU."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    tree.body = [
        node
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        or (isinstance(node, ast.ImportFrom) and node.module in ("einops", "__future__"))
    ]
    found = {"torch": torch, "F": functional}
    exec(compile(tree, file, "exec"), found)
    return found


def fla_inputs(folder, names, heads_first, length, gates):
    if folder == "hgrn":  # its chunked form takes one chunk only
        length = 64
    rows = (1, HEADS, length) if heads_first else (1, length, HEADS)

    def draw():
        return torch.randn(*rows, WIDTH)

    def unit():
        return functional.normalize(draw(), dim=-1)

    drawn = {"q": draw(), "k": unit(), "v": draw(), "p": unit(), "alpha": -unit()}
    drawn |= {"beta": torch.rand(rows), "b": draw().sigmoid(), "w": draw().sigmoid()}
    drawn["gk"] = functional.logsigmoid(draw()) * gates
    drawn["g"] = drawn["gk"] if folder in ("kda", "gdn2") else drawn["gk"][..., 0].clone()
    if "alpha" in names:
        drawn["beta"] = -drawn["alpha"] * torch.rand(*rows, 1)
    if folder == "comba":
        drawn["p"] = drawn["k"] * 0.5
    if folder == "hgrn":
        drawn |= {"x": draw().flatten(2), "g": drawn["gk"].flatten(2)}
    return {name: drawn[name] for name in names}


def output_of(function):
    def run(**kwargs):
        result = function(**kwargs)
        return result[0] if isinstance(result, tuple) else result

    return run


def fla_pairs(root, length, gates):
    for folder, chunked, recurrent, names, heads_first in FLA:
        if gates == 1 or {"g", "gk"} & set(names.split()):
            found = functions_of(root / "fla/ops" / folder / "naive.py")
            inputs = fla_inputs(folder, names.split(), heads_first, length, gates)
            reference = output_of(found[recurrent])
            yield chunked, output_of(found[chunked]), reference, inputs
            if folder == "comba":
                name = f"{chunked}, same function"
                yield name, output_of(found[chunked]), reading_before_decay(reference), inputs


def reading_before_decay(recurrent):
    """Comba's chunked form reads the state before a step's decay, and its recurrent form after."""
    return lambda p, g, **rest: recurrent(p=p * (-g).exp()[..., None], g=g, **rest)


def mamba_pairs(root, length, gates):
    scan = functions_of(root / "mamba_ssm/ops/selective_scan_interface.py")["selective_scan_ref"]

    def recurrent(x, step, rate, b, c):
        """The selective scan, with a channel for each head's every dimension."""
        steps, rates = step.repeat_interleave(WIDTH, 2).mT, rate.repeat_interleave(WIDTH)
        b, c = (each.permute(0, 2, 3, 1) for each in (b, c))
        result = scan(x.flatten(2).mT, steps, rates[:, None].expand(-1, WIDTH), b, c)
        return result.mT.unflatten(2, (HEADS, WIDTH))

    x, b, c = torch.randn(3, 1, length, HEADS, WIDTH)
    step = functional.softplus(torch.randn(1, length, HEADS) - 2)
    inputs = {"x": x, "step": step, "rate": -torch.rand(HEADS).exp() * gates, "b": b, "c": c}
    for segment_sum in ("segsum", "segsum_unstable"):
        found = functions_of(root / "mamba_ssm/modules/ssd_minimal.py")
        found["segsum"] = found[segment_sum]

        def chunked(x, step, rate, b, c, ssd=found["ssd_minimal_discrete"]):
            return ssd(x * step[..., None], rate * step, b, c, 64)[0]

        yield f"ssd_minimal_discrete, {segment_sum}", chunked, recurrent, inputs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fla", type=Path, required=True)
    parser.add_argument("--mamba", type=Path, required=True)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--gates", type=float, default=1, help="multiplies the log of each decay")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a part of the names to run")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    sizes = options.length, options.gates
    for name, chunked, recurrent, inputs in (
        *fla_pairs(options.fla, *sizes),
        *mamba_pairs(options.mamba, *sizes),
    ):
        if options.only not in name:
            continue
        try:
            report = assert_conforms(chunked, recurrent, (), inputs, slack=64)
            print(f"{name:45} passes, and needs a slack of {report.slack_needed:.1f}", flush=True)
        except AssertionError as error:
            print(f"{name:45} {error}", flush=True)


if __name__ == "__main__":
    main()
