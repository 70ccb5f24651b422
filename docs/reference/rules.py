"""Writes rules.md from the rules: python docs/reference/rules.py"""

from pathlib import Path

from kerneljudge.numerics.rules import composites, conditioned, random
from kerneljudge.numerics.rules.base import TABLE, Kind

PAGE = Path(__file__).with_name("rules.md")
HEAD = """\
# Each operator's rule

`python docs/reference/rules.py` writes this page from the rules. A name covers its in-place and
`out=` forms. u is the unit roundoff of the working type, and n the number of terms. "Stored" means
rounded to the result's type, which matters only for half types. [Tolerances](../tolerances.md) has
the method.
"""
UNLISTED = {
    "Any other that PyTorch can decompose": composites.DECOMPOSED,
    "Any other that no backend sees, such as `linear`": composites.CHAIN,
    "Any other random operator": random.LIKE_PYTORCH,
    "All the rest": conditioned.GENERIC,
}


def page():
    lines = [HEAD]
    for kind in Kind:
        groups = {}
        for name, rule in sorted(TABLE.items()):
            if rule.kind == kind:
                groups.setdefault(rule.reason, []).append(f"`{name}`")
        rows = [(", ".join(names), reason) for reason, names in groups.items()]
        rows += [(name, rule.reason) for name, rule in UNLISTED.items() if rule.kind == kind]
        lines += [f"## {kind.capitalize()}\n", "| Operators | Rule |", "|---|---|"]
        lines += [f"| {names} | {reason} |" for names, reason in rows] + [""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
