"""The two sides of --against: the working tree and a commit, or two installations."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kerneljudge.bench.building import build, needs_build
from kerneljudge.bench.checkout import Checkout, git
from kerneljudge.bench.launch import Environment
from kerneljudge.bench.options import Settings, find_interpreter
from kerneljudge.bench.protocol import Discovery
from kerneljudge.errors import InputError, some, suggestion

_SUBMODULE = "160000"  # its mode in git's index
OWN_CODE = Path(__file__).resolve().parents[1]  # which every worker imports
_GIT_FILES = shutil.ignore_patterns(".git")


@dataclass(frozen=True)
class Reference:
    """What --against names."""

    label: str  # "main (1a2b3c4)"
    commit: str | None = None
    python: str | None = None


def find_reference(name: str, checkout: Checkout | None) -> Reference:
    if checkout and not name.startswith("-"):
        with suppress(InputError):
            commit = git(checkout.top, "rev-parse", "--verify", f"{name}^{{commit}}")
            label = commit[:7] if commit.startswith(name) else f"{name} ({commit[:7]})"
            return Reference(label, commit=commit)
    if python := find_interpreter(name, Path.cwd()):
        return Reference(name, python=python)
    if checkout is None:
        raise InputError(
            f"--against {name}: no such interpreter or environment, and the suite is in no git "
            "repository."
        )
    known = git(checkout.top, "for-each-ref", "--format=%(refname:short)").splitlines()
    raise InputError(
        f"--against {name}: no such interpreter or environment, and no such commit in "
        f"{checkout.top}.{suggestion(name, known)} A shallow clone may need a `git fetch`."
    )


class Trees:
    """Trees of a checkout's commits, in the folder `scratch`."""

    def __init__(
        self, settings: Settings, checkout: Checkout, scratch: Path, tell: Callable[[str], object]
    ) -> None:
        self._settings, self._checkout = settings, checkout
        self._scratch, self._tell = scratch, tell
        self._configured = settings.suite.asv_settings()
        needed = needs_build(checkout.home, self._configured)
        self._builds = settings.build == "always" or (settings.build == "auto" and needed)

    def working_tree(self, plain: Environment) -> Environment:
        """Put the working tree's code ahead of what is installed, or build a copy of it."""
        top = self._checkout.top
        if not self._builds:
            return replace(plain, first=tuple(self._checkout.sources()))
        head = git(top, "rev-parse", "HEAD")
        tree = self._add("new", head)
        changed = _names(top, "diff", "--name-only", "--no-renames", "-z", "HEAD")
        for name in changed + _names(top, "ls-files", "-z", "--others", "--exclude-standard"):
            _mirror(top / name, tree / name)
        self._copy_suite(tree, self._suite_files())
        return self._install(plain, tree, head, "the working tree")

    def commit(
        self,
        plain: Environment,
        reference: Reference,
        seen: Discovery,
        warn: Callable[[str], object],
    ) -> Environment:
        """Check out a commit, with the working tree's suite, which `seen` describes."""
        assert reference.commit is not None
        tree = self._add("old", reference.commit)
        if differing := self._copy_suite(tree, self._shared_files(tree, seen)):
            warn(
                f"The suite has changed since {reference.label}, in {some(differing, 1)}. "
                "The working tree's version ran on both sides."
            )
        return self._install(plain, tree, reference.commit, reference.label)

    def _add(self, name: str, commit: str) -> Path:
        tree = self._scratch / name / self._checkout.top.name
        _check_out(self._checkout.top, commit, tree)
        return tree

    def _install(self, plain: Environment, tree: Path, commit: str, what: str) -> Environment:
        def moved(path: Path) -> Path:
            if not self._checkout.holds(path.resolve()):
                return path
            there = tree / path.resolve().relative_to(self._checkout.top)
            return there if there.exists() or self._builds else path  # git may ignore it

        suite = replace(plain.suite, root=moved(plain.suite.root))
        checkout = replace(self._checkout, top=tree, home=moved(self._checkout.home))
        given = (os.environ | plain.variables).get("PYTHONPATH")
        paths = (
            [str(moved(Path(path).absolute())) for path in given.split(os.pathsep)] if given else []
        )
        environment = Environment(
            plain.python,
            suite,
            variables=plain.variables | {"PYTHONPATH": os.pathsep.join(paths)},
            checkout=checkout,
            fallback=moved(plain.fallback),
            first=tuple(checkout.sources()),
        )
        if not self._builds:
            return environment
        self._tell(f"Building {what}")
        configuration = moved(suite.configuration.parent) if suite.configuration else tree
        places = {"commit": commit, "repo": str(tree), "conf_dir": str(configuration)}
        places["repo_subdir"] = str(checkout.home.relative_to(tree))
        built = build(
            checkout.home,
            tree.parent,
            plain.python,
            self._configured,
            places,
            environment.variables,
        )
        return replace(
            environment,
            python=built.python,
            checkout=replace(checkout, built=built.environment),
            first=() if built.installed else environment.first,
        )

    def _suite_files(self) -> list[Path]:
        root, top = self._settings.suite.root, self._checkout.top
        if not root.is_relative_to(top):
            return []
        listed = _names(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        # A suite that git ignores is wanted all the same.
        files = [root / name for name in listed] or root.rglob("*")
        return [file.relative_to(top) for file in files if file.is_file()]

    def _shared_files(self, tree: Path, seen: Discovery) -> list[Path]:
        """The suite's files that both sides take from the working tree.

        Like is compared with like only if the benchmarks are the same. But code under test may
        lie among them, or in their own files, and that must stay the commit's.
        """
        root, files = self._settings.suite.root, self._suite_files()
        top = self._checkout.top
        if self._settings.suite.configuration and root not in self._checkout.sources():
            return files
        modules = {root.joinpath(*each.address.module.split(".")) for each in seen.benchmarks}
        defining = [file for file in files if (top / file).with_suffix("") in modules]
        defining = [file for file in defining if file.suffix == ".py"]
        self_contained = all(
            Path(file).with_suffix("").name in {"__init__", *(path.name for path in modules)}
            for file in seen.files
            if Path(file).is_relative_to(self._scratch) or self._checkout.holds(file)
            if not Path(file).is_relative_to(OWN_CODE)
        )
        new = [file for file in files if not (tree / file).exists()]
        return new if self_contained else new + defining

    def _copy_suite(self, tree: Path, files: list[Path]) -> list[Path]:
        """Copy the files to the tree, and return those that it had in another version."""
        differing = []
        for file in files:
            source, target = self._checkout.top / file, tree / file
            if target.is_file() and target.read_bytes() == source.read_bytes():
                continue
            if target.exists():
                differing.append(file)
            _mirror(source, target)
        return differing


def _names(folder: Path, *arguments: str) -> list[str]:
    names = git(folder, *arguments).split("\0")
    return [name for name in names if name and ".kerneljudge/" not in name]


def _mirror(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink():  # a submodule
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True, ignore=_GIT_FILES)
        return
    target.unlink(missing_ok=True)  # writing through a link could reach the user's files
    if source.is_symlink() or source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)


def _check_out(repository: Path, commit: str, tree: Path) -> None:
    """Write a commit's files to `tree`, with each submodule that the user has a clone of.

    The tree is laid out as a linked worktree (see gitrepository-layout), so builds can ask git for
    their version. But the repository is not told of it, so no kill can leave a trace there.
    """
    shared = (repository / git(repository, "rev-parse", "--git-common-dir")).resolve()
    own = tree / ".git"
    own.mkdir(parents=True)
    (own / "commondir").write_bytes(bytes(shared))
    (own / "HEAD").write_text(commit, encoding="ascii")
    apart = ("--git-dir", str(own), "--work-tree", str(tree), "-c", f"core.hooksPath={os.devnull}")
    git(tree, *apart, "read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
    for entry in _names(tree, *apart, "ls-files", "-z", "--stage"):
        facts, _, name = entry.partition("\t")
        mode, pinned, _ = facts.split()
        if mode == _SUBMODULE and (repository / name / ".git").exists():
            _check_out(repository / name, pinned, tree / name)
