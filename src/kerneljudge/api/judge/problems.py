"""What a caller names as a problem: an operator, a path, or the problem's own text."""

import hashlib
import tempfile
from dataclasses import replace
from pathlib import Path

from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError

_SUFFIXES = (".py", ".json", ".yml")
# One judge may serve both kinds, so the settings for one do not stop it from taking the other.
_FOR_OPERATORS = ("suite", "trace", "ulp_limit")
_FOR_PROBLEMS = ("shrink", "set", "backward", "slack")


class Scopes:
    """Gives the settings that select a problem. One that came as text gets a temporary file."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = tempfile.TemporaryDirectory(prefix="kerneljudge-texts-")

    def of(self, problem: str | Path) -> Settings:
        if not isinstance(problem, str | Path):
            given = type(problem).__name__
            raise InputError(f"A problem is an operator's name, a path or text, not {given}.")
        if isinstance(problem, str) and ("\n" in problem.strip() or problem.startswith("{")):
            problem = self._written(problem)
        if isinstance(problem, str):
            problem = problem.strip()
            if "/" not in problem and not problem.lower().endswith(_SUFFIXES):
                return replace(self._without(_FOR_PROBLEMS), ops=(problem,))
        return replace(self._without(_FOR_OPERATORS), problems=Path(problem).absolute())

    def close(self) -> None:
        self._folder.cleanup()

    def _written(self, text: str) -> Path:
        data = text.encode(errors="replace")
        name = "definition.json" if text.lstrip().startswith("{") else "problem.py"
        file = Path(self._folder.name, hashlib.sha256(data).hexdigest()[:32], name)
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            # Whole or not at all, since another thread may be about to read it.
            with tempfile.NamedTemporaryFile(dir=self._folder.name, delete=False) as draft:
                draft.write(data)
            Path(draft.name).replace(file)
        return file

    def _without(self, names: tuple[str, ...]) -> Settings:
        return replace(self._settings, **{name: getattr(Settings, name) for name in names})
