"""Mutation rules for CUDA C++: those for C, and those for what orders its threads."""

import re

import c_rules

normalise = c_rules.normalise
RULES = [
    ("barrier", r"__syncthreads\(\);", [";", "__syncwarp();"]),
    ("atomic", r"atomicAdd\(&(.+?), (.+)\);", [r"\1 += \2;"]),
    ("index", r"threadIdx", ["blockIdx"]),
    ("index", r"(?<=Idx\.)x", ["y"]),
    ("index", r"(?<=Idx\.)y", ["x"]),
    ("operator", r"shfl_down", ["shfl_up"]),
]


def mutate(source):
    """The launcher is left alone: most changes to it only add idle blocks."""
    device, mark, host = source.partition('extern "C"')
    for rule, mutated in c_rules.mutate(device):
        yield rule, mutated.replace("_Float16", "half") + mark + host
    for rule, pattern, replacements in RULES:
        for match in re.finditer(pattern, device):
            for text in replacements:
                yield rule, source[: match.start()] + match.expand(text) + source[match.end() :]
