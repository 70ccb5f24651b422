"""The parts of a request for a kernel that formats share."""

from kerneljudge.core.sources import shown_code


def quoted_files(files: dict[str, str], entry: str) -> str:
    """The files in fences: only code, and the definition of a published problem."""
    texts = {entry: ""} | shown_code(files, entry)  # the entry first
    texts |= {name: text for name, text in files.items() if name == "definition.json"}
    return "\n\n".join(f"{name}:\n````\n{text.strip()}\n````" for name, text in texts.items())


def with_rules(request: str, rules: list[str]) -> str:
    return f"{request}\n\nRules:\n" + "\n".join(f"- {rule}" for rule in rules)
