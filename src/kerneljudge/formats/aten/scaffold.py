"""Empty kernels with the right names and signatures."""

import keyword
import textwrap
from collections.abc import Sequence
from pathlib import Path

from kerneljudge.errors import InputError
from kerneljudge.formats.aten.folders import folder_name
from kerneljudge.numerics.rules import operator_rule
from kerneljudge.torchapi import Operator, schema


def scaffold(root: Path, operators: Sequence[Operator]) -> tuple[list[Path], list[Path]]:
    """The files written, and the folders left alone because they hold a kernel already."""
    written, kept = [], []
    for op in operators:
        folder = root / folder_name(str(op))
        if any(folder.glob("*_[Ii]mplementation*")):
            kept.append(folder)
            continue
        file = folder / f"{folder.name}_implementation_v1.py"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            file.write_text(stub(op), encoding="utf-8")
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}.") from None
        written.append(file)
    return written, kept


def stub(op: Operator) -> str:
    rule = operator_rule(op)
    about = textwrap.fill(f"Tolerance ({rule.kind}): {rule.reason}", 96)
    return (
        f'"""{schema(op).text}\n\n{about}\n"""\n\n'
        "import torch  # noqa: F401\n\n\n"
        f"def {signature(op)}:\n"
        f'    raise NotImplementedError("{op} is not written yet")\n'
    )


def signature(op: Operator) -> str:
    parameters: list[str] = []
    for argument in schema(op).arguments:
        if argument.keyword_only and "*" not in parameters:
            parameters.append("*")
        name = argument.name + "_" * keyword.iskeyword(argument.name)
        parameters.append(f"{name}={argument.default!r}" if argument.optional else name)
    return f"{folder_name(str(op))}_kernel_impl({', '.join(parameters)})"
