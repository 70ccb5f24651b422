"""Finding the kernel in a model's reply."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kerneljudge.core.python_files import bound_names, parsed

# Looser than CommonMark, as models are: a fence may open after a sentence, or in a list.
_OPENING = re.compile(r"(?<![`~])(`{3,}|~{3,})[ \t]*[^`~\s]*[ \t]*$|^\s*(`{3,})[^`]*$")
# Some chat templates open the tag in the prompt, so a reply may only close it.
_REASONING = re.compile(r"\A(?:.*?</think>(?![\"'])|\s*<think>.*)", re.DOTALL)

Reply = str | Sequence[Mapping[str, Any]]  # text, or the messages of a chat


@dataclass
class _Block:
    language: str
    lines: list[str] = field(default_factory=list)

    @property
    def code(self) -> str:
        return textwrap.dedent("\n".join(self.lines)).strip("\n")

    def is_python(self, cut_off: bool) -> bool:
        """A command or a program's output does not parse, or defines nothing."""
        if self.language:
            return self.language.startswith(("py", "triton"))
        tree = parsed(self.code)
        return cut_off or (any(bound_names(tree)) if tree else "def " in self.code)


def code_of(reply: Reply) -> str:
    """A Python file as it is, or the kernel in a model's whole reply."""
    if isinstance(reply, str):
        text = reply
    else:
        said = [turn.get("content") or "" for turn in reply if turn.get("role") != "tool"]
        parts = said[-1] if said else ""
        text = parts if isinstance(parts, str) else "".join(p.get("text", "") for p in parts)
    if "```" not in text and "~~~" not in text and "</think>" not in text:
        return text
    return text if parsed(text) else last_code_block(text) or _REASONING.sub("", text)


def last_code_block(text: str, truncated: bool = False) -> str | None:
    """The last that holds Python, or else the last. None if the reply was cut off inside it."""
    blocks: list[_Block] = []
    fence = None
    for line in re.split(r"\r?\n", _REASONING.sub("", text)):
        if fence is None:
            if ("```" in line or "~~~" in line) and (opening := _OPENING.search(line[-200:])):
                fence = opening[1] or opening[2]
                blocks.append(_Block(line.rpartition(fence[0])[2].strip().lower()))
        elif (code := _before_closing(line, fence)) is None:
            blocks[-1].lines.append(line)
        else:
            blocks[-1].lines.append(code)
            fence = None
    cut_off = blocks[-1] if fence is not None and truncated else None
    blocks = [block for block in blocks if block.code.strip() or block is cut_off]
    python = [block for block in blocks if block.is_python(block is cut_off)]
    if not blocks or (chosen := (python or blocks)[-1]) is cut_off:
        return None
    return f"{chosen.code}\n"


def _before_closing(line: str, fence: str) -> str | None:
    """The code that shares a line with the closing fence; None if the line closes nothing."""
    if not line.rstrip().endswith(fence):
        return None
    code = line.rstrip().rstrip(fence[0])
    # A comment may end in a rule of tildes, or quote something.
    return None if code.strip() and (fence[0] == "~" or "#" in code or "`" in code) else code
