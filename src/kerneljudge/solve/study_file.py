"""Reading a study file: TOML whose keys are the flags of `solve`."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_origin

import msgspec

from kerneljudge.config import read_toml
from kerneljudge.errors import InputError, suggestion
from kerneljudge.solve.options import Access, Design
from kerneljudge.solve.study import Model, Study, make_study

Record = TypeVar("Record", Design, Access, Model)
_PLURALS = {f"{name}s": name for name in ("model", "language", "packet", "temperature")}
# Flags without a default of their own, so that one which is given is known to be.
_ACCESS = ("base_url", "api_key_env", "max_tokens_total", "concurrency")


def read_study(path: Path, flags: Access) -> Study:
    """The experiment is named after the file, unless it says otherwise."""
    table = read_toml(path)
    try:
        known = [field.name for field in fields(Design)]
        table = _keys(table, [*known, *_ACCESS])
        models = [_model(entry) for entry in _listed(table.pop("model", []))]
        own = {name: table.pop(name) for name in _ACCESS if name in table}
        declared = _convert(own, Access)
        unset = {name: getattr(declared, name) for name in own if getattr(flags, name) is None}
        design = _convert({"experiment": path.stem} | table, Design)
        return make_study(design, replace(flags, **unset), models, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _keys(table: dict[str, Any], known: list[str]) -> dict[str, Any]:
    spelled: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        name = _PLURALS.get(name, name)
        if name == "api_key":
            raise InputError("a key does not belong in a file. Name its variable in api-key-env.")
        if name not in known:
            hint = suggestion(name, known).replace("_", "-")
            raise InputError(f"unknown key '{key}'.{hint}")
        if name in spelled:
            raise InputError(f"'{key}' is given twice.")
        spelled[name] = value
    return spelled


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _model(entry: Any) -> Model:
    if not isinstance(entry, dict):
        return _convert({"name": entry}, Model)
    try:
        return _convert(_keys(entry, [field.name for field in fields(Model)]), Model)
    except InputError as error:
        # In TOML, a key below [[models]] belongs to the last model.
        raise InputError(f"under [[models]]: {error}") from None


def _convert(table: dict[str, Any], kind: type[Record]) -> Record:
    lists = [field.name for field in fields(kind) if get_origin(field.type) is tuple]
    table = table | {name: list(map(str, _listed(table[name]))) for name in lists if name in table}
    try:
        return msgspec.convert(table, kind, strict=False, dec_hook=lambda _, value: Path(value))
    except msgspec.ValidationError as error:
        raise InputError(f"{error}.".replace("$.", "")) from None
