"""The light headers for one source: PyTorch's interface, with just the operators that it names."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import torch

TORCH_HEADERS = Path(torch.__file__).parent / "include"
_REPLACED = {
    "light_bindings.h": "torch/extension.h torch/python.h pybind11/pybind11.h pybind11/stl.h",
    "light_torch.h": "torch/types.h torch/torch.h torch/all.h",
    "light_tensor.h": "ATen/ATen.h ATen/Dispatch.h ATen/Tensor.h ATen/Functions.h "
    "c10/util/Optional.h c10/util/Exception.h c10/util/Half.h c10/util/BFloat16.h",
}
# What PyTorch's headers bring with them, and a source may use without including it.
_ON_DEMAND = {
    r"std::(to_)?string\b": "#include <string>\n#define KERNELJUDGE_STRINGS",
    r"std::(cout|cerr|endl)": "#include <iostream>",
    r"stringstream": "#include <sstream>",
    r"std::(min|max|clamp|sort|fill|copy|find|reverse)": "#include <algorithm>",
    r"std::(accumulate|iota|gcd)": "#include <numeric>",
    r"std::(function|multiplies)\b": "#include <functional>",
    r"std::(runtime_error|invalid_argument|out_of_range|logic_error)": "#include <stdexcept>",
    r"std::array\b": "#include <array>",
    r"std::map\b": "#include <map>",
    r"std::unordered_map\b": "#include <unordered_map>",
    r"std::(mutex|call_once)\b": "#include <mutex>",
    r"std::(unique|shared)_ptr\b": "#include <memory>",
    r"\b(_*half2?|Half)\b|AND_HALF|AND2?\(": "#include <torch/headeronly/util/Half.h>",
    r"bfloat16|\bBFloat16\b|AND2?\(": "#include <torch/headeronly/util/BFloat16.h>",
    r"::Float8_e4m3fn\b": "#include <torch/headeronly/util/Float8_e4m3fn.h>",
    r"::Float8_e5m2\b": "#include <torch/headeronly/util/Float8_e5m2.h>",
}
_KNOWN = (
    r"const|void|bool|double|int64_t|::std::(optional|tuple|vector|nullopt)|(at::|c10::)?(Tensor"
    r"|I?TensorList(Ref)?|TensorOptions|(Optional)?IntArrayRef|Scalar|ScalarType|MemoryFormat)"
)
_BY_HAND = {"to", "contiguous", "item", "size", "stride", "data", "is_floating_point", "numel"}
_OPERATOR = r"^// aten::([\w.]+)\(.*\ninline (.+?) {name}\((.*)\)(?: const)? \{{$"


def light_headers(source: str) -> dict[str, str]:
    """Their texts, by name."""
    wanted = [text for pattern, text in _ON_DEMAND.items() if re.search(pattern, source)]
    texts = {"light_prelude.h": "\n".join(wanted)}
    for own, names in _REPLACED.items():
        texts |= dict.fromkeys(names.split(), f'#include "light_prelude.h"\n#include "{own}"')
    methods = set(re.findall(r"(?:\.|->)\s*(\w+)\s*\(", source)) - _BY_HAND
    functions = set(re.findall(r"\b(?:torch|at)::(\w+)\s*\(", source))
    texts["light_methods.h"] = "\n".join(
        line for name in sorted(methods) for line in _methods(name)
    )
    declared = "\n".join(line for name in sorted(functions) for line in _functions(name))
    texts["light_functions.h"] = f"namespace at {{\n{declared}\n}}"
    return texts


def _functions(name: str) -> Iterator[str]:
    header = TORCH_HEADERS / "ATen" / "ops" / f"{name.removesuffix('_out').rstrip('_')}.h"
    text = header.read_text() if header.exists() else ""
    for operator, result, parameters in re.findall(_OPERATOR.format(name=name), text, re.MULTILINE):
        if body := _body(operator, result, parameters, []):
            yield f"inline {result} {name}({parameters}) {body}"


@cache
def _tensor_header() -> str:
    return (TORCH_HEADERS / "ATen" / "core" / "TensorBody.h").read_text()


def _methods(name: str) -> Iterator[str]:
    """Default values are in the class, and the operators' names at the definitions."""
    text = _tensor_header()
    if f" Tensor::{name}(" not in text:
        return
    declared = re.findall(rf"^  \S.* {name}\((.*)\) const;$", text, re.MULTILINE)
    with_defaults = {re.sub(r"=(\{.*?\}|[^,]*)", "", whole): whole for whole in declared}
    pattern = _OPERATOR.format(name=f"Tensor::{name}")
    for operator, result, parameters in re.findall(pattern, text, re.MULTILINE):
        body = _body(operator, result, parameters, ["self"])
        if body and parameters in with_defaults:
            yield f"{result} {name}({with_defaults[parameters]}) const {body}"


def _body(operator: str, result: str, parameters: str, implied: list[str]) -> str | None:
    """None if it has a type that the light headers lack."""
    plain = re.sub(r"=(\{.*?\}|[^,]*)", "", parameters)
    names = re.findall(r"(\w+)(?:,|$)", plain)
    types = re.findall(r"[\w:]+", f"{result} {re.sub(r'[ ]+[a-zA-Z_0-9]+(,|$)', ' ', plain)}")
    if not all(re.fullmatch(_KNOWN, kind) for kind in types) or re.search(
        r"=at::|&,", parameters + result
    ):
        return None
    values = ["*this"] * len(implied) + names
    call = f'("operate", "{" ".join([operator, *implied, *names])}", {", ".join(values)})'
    if result.endswith("&"):
        return f"{{ kerneljudge::call{call}; return const_cast<Tensor &>({values[0]}); }}"
    return f"{{ return kerneljudge::call<{result}>{call}; }}"
