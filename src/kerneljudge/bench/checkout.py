"""The git checkout around a suite, and whether its code is what the benchmarks import."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kerneljudge.bench.protocol import Imported
from kerneljudge.bench.suite import SuitePath
from kerneljudge.errors import InputError
from kerneljudge.store.bench_records import Project

WRONG_CODE = "NOT THE CHECKOUT"
# Where projects keep their packages, from their own folder.
_SOURCE_FOLDERS = ("src", "lib", "python", ".")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NO_LIBRARY = {"setup", "conftest", "noxfile", "test", "tests", "doc", "docs", "examples"}
_NO_LIBRARY |= {"tools", "scripts", "benchmarks", "kerneljudge"}  # workers always import the last


@dataclass(frozen=True)
class Checkout:
    top: Path
    home: Path  # the project's folder: the top, unless the repository holds several
    packages: tuple[str, ...]  # the top-level names that its code can be imported by
    built: Path | None = None  # the environment that a build of it was installed in

    def sources(self) -> list[Path]:
        """The folders to import its packages from."""
        return [folder for folder in _source_folders(self.home) if _modules_in(folder)]

    def holds(self, file: str | Path) -> bool:
        """Whether a file is the checkout's own, and no copy in an environment inside it."""
        path = Path(file)
        if self.built and path.is_relative_to(self.built):
            return True
        inside = path.is_relative_to(self.top)
        return inside and "site-packages" not in path.relative_to(self.top).parts

    def project(self, imported: Mapping[str, Imported]) -> Project | None:
        """Of its packages that were imported, one from elsewhere if there is any."""
        projects = [
            Project(name, found.version, found.path, in_checkout=self.holds(found.path))
            for name, found in imported.items()
        ]
        return min(projects, key=lambda p: (p.in_checkout, not p.version, p.name), default=None)


def find_checkout(suite: SuitePath) -> Checkout | None:
    """The repository around the suite, or else around the working directory."""
    for start in (suite.root, Path.cwd()):
        try:
            top = Path(git(start, "rev-parse", "--show-toplevel")).resolve()
        except InputError:
            continue
        home = _home(top, start.resolve(), suite)
        names = {name for folder in _source_folders(home) for name in _modules_in(folder)}
        if (suite.root / "__init__.py").is_file():
            names.discard(suite.root.name)
        return Checkout(top, home, tuple(sorted(names - sys.stdlib_module_names)))
    return None


def elsewhere_warning(project: Project | None, checkout: Checkout | None) -> list[str]:
    if project is None or checkout is None or project.in_checkout:
        return []
    homes = [folder for folder in checkout.sources() if project.name in _modules_in(folder)]
    source = os.path.relpath(homes[0] if homes else checkout.home)
    return [
        f"{WRONG_CODE}: the benchmarks import {describe(project)}, and not the {project.name} "
        f"in {checkout.top}. The results carry no commit. To time the checkout, install it as "
        f"editable, or pass --env PYTHONPATH={source}"
    ]


def describe(project: Project) -> str:
    version = f" {project.version}" if project.version else ""
    return f"{project.name}{version} from {project.path}"


def git(folder: Path, *arguments: str) -> str:
    # A hook that runs `bench` inherits these, and they would point a worktree at the wrong index.
    variables = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_INDEX_FILE")}
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise InputError(f"Cannot run git: {error.strerror}.") from None
    if done.returncode:
        raise InputError(f"git {' '.join(arguments)}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _home(top: Path, start: Path, suite: SuitePath) -> Path:
    if subfolder := suite.asv_settings().get("repo_subdir"):
        return top / str(subfolder)
    above = [folder for folder in (start, *start.parents) if folder.is_relative_to(top)]
    # A suite may have a pyproject.toml of its own.
    homes = [folder for folder in above if not folder.is_relative_to(suite.root)]
    return next((f for f in homes if any((f / name).is_file() for name in _PROJECT_FILES)), top)


def _source_folders(home: Path) -> list[Path]:
    folders = (home / name for name in _SOURCE_FOLDERS)
    return [f for f in folders if f.is_dir() and (f == home or not (f / "__init__.py").exists())]


def _modules_in(folder: Path) -> set[str]:
    names = {file.stem for file in folder.glob("*.py")}
    names |= {file.parent.name for file in folder.glob("*/__init__.py")}
    return {name for name in names if name.isidentifier()} - _NO_LIBRARY
