"""Which of a folder's problems a run is about."""

from collections.abc import Collection

from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.study.tags import read_tag

_DTYPES = ("float32", "float16", "bfloat16", "float64")


def check_recast(dtype: str) -> None:
    if dtype not in _DTYPES:
        raise InputError(f"--dtype recasts float32 to {', '.join(_DTYPES)}, not {dtype}.")


def refuse_operator_flags(settings: Settings) -> None:
    settings.refuse(
        "trace", "suite", "ulp_limit", why="is for operators, and does not go with --problems"
    )


def chosen_problems(problems: Collection[str], settings: Settings) -> list[str]:
    """The scope from --ops or --tag-file: `level1/19_ReLU`, `19_ReLU`, `level1/19` or `19`."""
    words = read_tag(settings.tag_file, problems) if settings.tag_file else settings.ops
    chosen = []
    for word in words:
        found = [n for n in problems if word.lower().removesuffix(".py") in _spellings(n.lower())]
        if len(found) != 1:
            hint = f" It could be {' or '.join(found)}." if found else suggestion(word, problems)
            raise InputError(f"'{word}' does not name one of the problems.{hint}")
        chosen += found
    return list(dict.fromkeys(chosen))


def _spellings(name: str) -> set[str]:
    level, slash, stem = name.rpartition("/")
    number = stem.partition("_")[0]
    return {name, stem, *((number, level + slash + number) if number.isdigit() else ())}
