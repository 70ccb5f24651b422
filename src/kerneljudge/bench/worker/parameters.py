"""A benchmark's parameter values, as JSON holds them and as people read them."""

import inspect
import math
import re
from collections import Counter
from enum import Enum
from numbers import Integral, Real
from typing import Any

from kerneljudge.bench.protocol import Parameter

_LONGEST_LABEL = 60
_LONGEST_LIST = 16
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def describe_parameter(name: str, values: list[Any], reprs: list[str]) -> Parameter:
    labels = [_label(value) for value in values]
    # 1 and "1" need their quotes to differ; two lambdas need a number.
    shared = Counter(labels)
    labels = [
        _short(repr(value)) if shared[label] > 1 and isinstance(value, str) else label
        for value, label in zip(values, labels, strict=True)
    ]
    shared = Counter(labels)
    labels = [f"{text} #{at}" if shared[text] > 1 else text for at, text in enumerate(labels, 1)]
    return Parameter(name, list(map(_typed, values, labels)), labels, reprs)


def _typed(value: Any, label: str) -> Any:
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item() if hasattr(value, "item") else value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Enum):
        return label
    if isinstance(value, str):
        return encodable(value) if len(value) <= _LONGEST_LABEL else label
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    if isinstance(value, tuple | list) and len(value) <= _LONGEST_LIST:
        return [_typed(item, _label(item)) for item in value]
    return label


def _label(value: Any) -> str:
    if inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value):
        return _short(getattr(value, "__name__", None) or repr(value))
    if isinstance(value, str):
        plain = value.isprintable() and value and value == value.strip()
        return _short(str(value) if plain else repr(value))
    if isinstance(value, Enum) or type(value).__module__.partition(".")[0] == "numpy":
        return _short(getattr(value, "__name__", None) or str(value))
    return _short(repr(value))


def _short(text: str) -> str:
    text = encodable(re.sub(r"\s*\n\s*", " ", _ADDRESS.sub("", text)))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
