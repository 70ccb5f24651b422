"""Reading other harnesses' JSON and YAML, with errors that name the file and the key."""

import json
import re
from copy import deepcopy
from typing import Any, TypeVar

import msgspec

from kerneljudge.errors import InputError

_T = TypeVar("_T")


def parse_json(text: str, where: object) -> Any:
    if not text.strip():
        raise InputError(f"{where}: is empty.")
    try:  # the harnesses write NaN and Infinity, which only this parser reads
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not JSON: {error}.") from None


def typed(content: Any, kind: type[_T], where: object, what: str) -> _T:
    """Numbers may be spelled as text, and truth values as 0 and 1."""
    try:
        return msgspec.convert(content, kind, strict=False)
    except msgspec.ValidationError as error:
        why = _with_keys(deepcopy(content), kind, str(error))
        raise InputError(f"{where}: not {what}: {why}.") from None


def _with_keys(content: Any, kind: type, message: str) -> str:
    """msgspec writes `[...]` for a key. It is the one whose entry alone gives the same error."""
    head, dots, _ = message.partition("[...]")
    holder = content
    for step in re.findall(r"[^.\[\]]+", head.rpartition("`$")[2]) if dots else ():
        holder = holder[int(step)] if isinstance(holder, list) else holder[step]
    if not dots or not isinstance(holder, dict):
        return message
    for key, value in list(holder.items()):
        holder.clear()
        holder[key] = value
        try:
            msgspec.convert(content, kind, strict=False)
        except msgspec.ValidationError as error:
            if str(error) == message:
                return message.replace("[...]", f".{key}", 1)
    return message
