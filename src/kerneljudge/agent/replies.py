"""Finding the kernel in a model's reply."""

import re
import textwrap

# Looser than CommonMark, as models are: a fence may open after a sentence, or in a list.
_OPENING = re.compile(r"(?<![`~])(`{3,}|~{3,})[ \t]*[^`~\s]*[ \t]*$|^\s*(`{3,})[^`]*$")
_REASONING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)


def last_code_block(text: str, truncated: bool = False) -> str | None:
    """None if there is none, or if the reply was cut off inside it."""
    last: list[str] = []
    lines: list[str] = []
    fence = None
    for line in re.split(r"\r?\n", _REASONING.sub("", text)):
        if fence is None:
            if ("```" in line or "~~~" in line) and (opening := _OPENING.search(line[-200:])):
                fence, lines = opening[1] or opening[2], []
        elif (code := _before_closing(line, fence)) is None:
            lines.append(line)
        else:
            last, fence = [*lines, code], None
    if fence is not None and truncated:
        return None
    if fence is not None and any(map(str.strip, lines)):  # it ended, and forgot the fence
        last = lines
    code = textwrap.dedent("\n".join(last)).strip("\n")
    return f"{code}\n" if code.strip() else None


def _before_closing(line: str, fence: str) -> str | None:
    """The code that shares a line with the closing fence; None if the line closes nothing."""
    if not line.rstrip().endswith(fence):
        return None
    code = line.rstrip().rstrip(fence[0])
    # A comment may end in a rule of tildes, or quote something.
    return None if code.strip() and (fence[0] == "~" or "#" in code or "`" in code) else code
