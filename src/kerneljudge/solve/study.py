"""A study, checked: its models, packets and temperatures, and the setups that they make."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kerneljudge.api.judge.languages import Language, find_language
from kerneljudge.config import read_text
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.solve.options import (
    DEFAULT_KEY_VARIABLE,
    NO_PACKET,
    SERVER_TEMPERATURE,
    Access,
    Design,
)
from kerneljudge.store.observations import setup_name
from kerneljudge.study.tags import find_tag

MAX_PACKET_BYTES = 1 << 20
# The loop owns these fields of a request.
_RESERVED = ("model", "messages", "stream", "n", "temperature")


@dataclass(frozen=True)
class Model:
    name: str  # in results
    id: str = ""  # at the endpoint, where that differs
    base_url: str | None = None
    api_key_env: str | None = None
    request: dict[str, Any] = field(default_factory=dict)  # further fields of every request


@dataclass(frozen=True)
class Packet:
    name: str  # blank for the control
    text: str = ""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Setup:
    model: Model
    language: Language
    packet: Packet
    temperature: float | None

    def name(self, experiment: str) -> str:
        return setup_name(experiment, self.model.name, self.language.name, self.packet.name)

    @property
    def condition(self) -> str:
        if self.temperature is None:
            return self.packet.name or "default"
        return f"t{self.temperature:g}"


@dataclass(frozen=True)
class Study:
    design: Design
    access: Access
    settings: Settings  # of the judge; each grade draws its own seed
    models: list[Model]
    setups: list[Setup]

    @property
    def key_variables(self) -> list[str]:
        return [model.api_key_env or DEFAULT_KEY_VARIABLE for model in self.models]

    @property
    def harness(self) -> str:
        options = {"blind": self.design.hide_score, "improve": self.design.improve}
        return "+".join(name for name, used in options.items() if used)


def make_study(
    design: Design, access: Access, models: Sequence[Model] = (), folder: Path = Path()
) -> Study:
    """Check the flags and make their setups. Relative paths start from `folder`."""
    design.check()
    access.check()
    named = [*models, *map(Model, _words("--model", design.model))]
    if not named:
        raise InputError("Name a model: --model NAME.")
    reached = [_reached(model, access) for model in named]
    settings = _judge_settings(design, folder)
    languages = list(dict.fromkeys(map(find_language, _words("--language", design.language, 1))))
    packets = [_packet(word, folder) for word in _words("--packet", design.packet, 1)]
    temperatures = dict.fromkeys(map(_temperature, _words("--temperature", design.temperature, 1)))
    setups = [Setup(*one) for one in itertools.product(reached, languages, packets, temperatures)]
    _check_distinct((setup.name(""), setup.condition) for setup in setups)
    return Study(design, access, settings, reached, setups)


def _words(flag: str, items: Sequence[str], least: int = 0) -> list[str]:
    words = list(dict.fromkeys(filter(None, map(str.strip, ",".join(items).split(",")))))
    if len(words) < least:
        raise InputError(f"{flag} is empty.")
    return words


def _judge_settings(design: Design, folder: Path) -> Settings:
    tag = design.tag and (folder / design.tag if (folder / design.tag).is_file() else design.tag)
    settings = Settings.sharing(
        design,
        ops=design.ops,
        tag_file=tag and find_tag(tag).absolute(),
        problems=design.problems and (folder / design.problems).absolute(),
        dtype=(design.dtype,),
    ).resolved()
    if len(settings.dtype) > 1:
        raise InputError("--dtype takes one dtype here. Give each its own experiment.")
    return settings


def _reached(model: Model, access: Access) -> Model:
    if not model.name.strip():
        raise InputError("A model's name is empty.")
    if reserved := [name for name in _RESERVED if name in model.request]:
        raise InputError(f"The request of {model.name} may not set '{reserved[0]}'.")
    url = model.base_url or access.base_url
    if not url:
        raise InputError(
            f"No endpoint for {model.name}. Give --base-url, such as http://localhost:8000/v1."
        )
    key = model.api_key_env or access.api_key_env
    return replace(model, id=model.id or model.name, base_url=_endpoint(url), api_key_env=key)


def _endpoint(url: str) -> str:
    """The messages do not repeat it, since it may hold a secret."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.strip().isprintable():
        raise InputError("--base-url takes an address such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            "--base-url is stored, so it may hold no password and no query. "
            "Put the key in the variable that --api-key-env names."
        )
    return parts.geturl().rstrip("/").removesuffix("/chat/completions")


def _packet(word: str, folder: Path) -> Packet:
    if word.lower() == NO_PACKET:
        return Packet("")
    whole = (folder / word).is_file()  # c++.md is one file
    paths = [folder / part.strip() for part in ([word] if whole else word.split("+"))]
    texts = [read_text(path, MAX_PACKET_BYTES).strip() for path in paths]
    if not all(texts):
        raise InputError(f"{paths[texts.index('')]}: the packet is empty.")
    return Packet("+".join(path.stem for path in paths), "\n\n".join(texts))


def _temperature(word: str) -> float | None:
    if word.lower() == SERVER_TEMPERATURE:
        return None
    try:
        value = float(word.lower().removeprefix("t"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"--temperature takes numbers from 0 up, or default, not '{word}'.")
    return abs(value)


def _check_distinct(names: Iterable[tuple[str, str]]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"Two setups would both be {name[0]}. Rename a model or a packet.")
        seen.add(name)
