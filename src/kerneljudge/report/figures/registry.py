"""What each model, treatment and compiler is called and looks like, looked up by its name.

Users extend it under `[tool.kerneljudge.plot]` in pyproject.toml.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeVar

import msgspec
from matplotlib.colors import is_color_like, to_hex

from kerneljudge.config import project_file, project_settings
from kerneljudge.errors import InputError, some
from kerneljudge.report.figures import palette
from kerneljudge.report.figures.palette import Shape
from kerneljudge.study.pairs import combined

Kind = Literal["models", "compilers", "treatments", "languages"]
_T = TypeVar("_T")


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str | None = None
    colour: str | None = None
    shape: str | None = None


# A provider's prefix; a tag or revision; a date, a quantisation or a server at the end.
_SERVING = re.compile(
    r"^.*(/|: )|@.*|:(latest|free|nitro)$"
    r"|([-_ :](\d{8}|\d{4}-\d\d-\d\d|fp\d+|bf16|int[48]|awq|gptq|gguf|vllm|sglang|latest))+$",
    re.IGNORECASE,
)
_PROPER_NAMES = (
    "GPT", "GLM", "OSS", "DeepSeek", "MiniMax", "CUDA", "HIP", "SYCL", "OpenMP", "OpenCL", "MPI",
    "GCC", "LLVM", "XLA", "TVM", "JAX", "PyTorch", "NumPy", "CuPy", "ATen", "CPU", "GPU", "API",
    "RAG",
)  # fmt: skip
_SPELLINGS = {word.casefold(): word for word in _PROPER_NAMES}
_COMPILERS = {
    "torch": "PyTorch Eager",
    "torch-compile-inductor-default": "Inductor",
    "compile": "Torch Compile",
    "aten": "ATen",
    "onnxruntime": "ONNX Runtime",
}
_BUILT_IN: dict[Kind, dict[str, Entry]] = {
    "models": {},
    "compilers": {
        key: Entry(name, colour)
        for (key, name), colour in zip(_COMPILERS.items(), palette.COMPILER_COLOURS, strict=False)
    },
    "treatments": {},
    "languages": {"cpp": Entry("C++")},
}


class Registry:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self._entries = {kind: known | _registered(kind) for kind, known in _BUILT_IN.items()}

    def name(self, kind: Kind, name: str) -> str:
        if shown := self._entry(kind, name).name:
            return shown
        if kind == "treatments" and "+" in name:
            return " + ".join(self.name(kind, part) for part in combined(name).split("+"))
        return title_case(_bare(kind, name))

    def colours(self, kind: Kind, names: Iterable[str]) -> dict[str, str]:
        pinned = {name: self._entry(kind, name).colour for name in names}
        if kind == "models":
            return self._assign(kind, pinned, palette.MODEL_COLOURS, palette.distance)
        return self._assign(kind, pinned, palette.COMPILER_COLOURS)

    def shapes(self, names: Iterable[str]) -> dict[str, Shape]:
        named = {name: self._entry("treatments", name).shape or "" for name in names}
        pinned = {name: palette.NAMED_SHAPES.get(shape) for name, shape in named.items()}
        return self._assign("treatments", pinned, palette.TREATMENT_SHAPES)

    def _entry(self, kind: Kind, name: str) -> Entry:
        entries = self._entries[kind]
        return entries.get(_key(kind, name)) or entries.get(_key(kind, _bare(kind, name)), Entry())

    def _assign(
        self,
        kind: Kind,
        pinned: dict[str, _T | None],
        choices: Sequence[_T],
        distance: Callable[[_T, _T], float] = lambda first, second: float(first != second),
    ) -> dict[str, _T]:
        """Each name's own style. Where two in one figure would look alike, the later name moves.

        A registered style moves only if another name has the very same.
        """
        given: dict[str, _T] = {}
        displaced = {}
        for name in sorted(pinned, key=lambda name: (pinned[name] is None, name)):
            slot = palette.slot(_key(kind, _bare(kind, name)), len(choices))
            own, limit = pinned[name] or choices[slot], 0 if pinned[name] else palette.ALIKE
            if holder := next((o for o in given if distance(given[o], own) <= limit), None):
                displaced[name] = holder, [*choices[slot:], *choices[:slot]]
            else:
                given[name] = own
        for name, (_, order) in displaced.items():
            if not (free := [choice for choice in order if choice not in given.values()]):
                raise InputError(f"{len(pinned)} {kind} are too many to tell apart. Select fewer.")
            given[name] = max(free, key=lambda c: min(distance(c, o) for o in given.values()))
        if displaced:
            moves = some([f"{name} like {holder}" for name, (holder, _) in displaced.items()], 2)
            self.notes.append(
                f"Some {kind} would look alike ({moves}), so they differ here. To keep them the "
                f"same in every figure, register them under [tool.kerneljudge.plot.{kind}]."
            )
        return given


def title_case(name: str) -> str:
    words = [_word(word) for word in re.split(r"[-_\s]+", name) if word]
    return re.sub(r"\b(GPT|GLM) (?=\d|OSS)", r"\1-", " ".join(words)) or name


def _word(word: str) -> str:
    if re.fullmatch(r"[a-z]?\d[\d.]*[a-z]", word) and not word.endswith("o"):  # 120b, but 4o
        return word.upper()
    letters = word.rstrip("0123456789.")  # gpt55
    if known := _SPELLINGS.get(letters.casefold()):
        return known + word[len(letters) :]
    return word[0].upper() + word[1:]


def _bare(kind: Kind, name: str) -> str:
    return (_SERVING.sub("", name) or name) if kind == "models" else name


def _key(kind: Kind, name: str) -> str:
    return re.sub(r"[-_\s]+", "-", combined(name) if kind == "treatments" else name.casefold())


def _registered(kind: Kind) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for name, table in project_settings("plot", kind).items():
        try:
            entry = _checked(kind, msgspec.convert(table, Entry), entries.values())
        except (msgspec.ValidationError, InputError) as error:
            raise InputError(f"{project_file()}: plot.{kind}.{name}: {error}.") from None
        known = _BUILT_IN[kind].get(_key(kind, name), Entry())
        colour = to_hex(entry.colour) if entry.colour else known.colour
        entries[_key(kind, name)] = Entry(entry.name or known.name, colour, entry.shape)
    return entries


def _checked(kind: Kind, entry: Entry, earlier: Iterable[Entry]) -> Entry:
    if entry.colour is not None and kind not in ("models", "compilers"):
        raise InputError("only models and compilers have a colour")
    if entry.colour is not None and not is_color_like(entry.colour):
        raise InputError(f"{entry.colour!r} is not a colour")
    if entry.shape is not None:
        if kind != "treatments":
            raise InputError("only treatments have a shape")
        if entry.shape not in palette.NAMED_SHAPES:
            raise InputError(f"the shape must be one of {', '.join(palette.NAMED_SHAPES)}")
        if any(other.shape == entry.shape for other in earlier):
            raise InputError(f"another treatment has the shape {entry.shape}")
    return entry
