"""Building a tree with the suite's own commands, into an environment laid over the user's.

The commands are those of asv.conf.json, in asv's notation. The new environment sees every package
of the user's, and what is installed goes into it alone.
"""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerneljudge.errors import InputError
from kerneljudge.store.bench import without_secrets

_BUILD = "python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"
_INSTALL = "in-dir={env_dir} python -m pip install {wheel_file}"
_NATIVE_BUILD_FILES = ("meson.build", "CMakeLists.txt", "Cargo.toml")
_EXTENSIONS = re.compile(rb"ext[_-]modules|rust_extensions|cffi_modules")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_SITE_FOLDERS = """
import json, site
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
print(json.dumps(user + site.getsitepackages()))
"""
_TAIL = 3000


@dataclass(frozen=True)
class Built:
    environment: Path
    python: str
    installed: bool  # or else it was built in place, and is imported from its tree


def needs_build(home: Path, configured: Mapping[str, Any]) -> bool:
    """Whether the suite says how to build, or the project has compiled extensions."""
    if configured.get("build_command") or configured.get("install_command"):
        return True
    files = [file for name in ("setup.py", "pyproject.toml") if (file := home / name).is_file()]
    native = any((home / name).is_file() for name in _NATIVE_BUILD_FILES)
    return any(native or _EXTENSIONS.search(file.read_bytes()) for file in files)


def build(
    home: Path,
    folder: Path,
    python: str,
    configured: Mapping[str, Any],
    places: Mapping[str, str],
    variables: Mapping[str, str],
) -> Built:
    """Build the project in `home`, using `folder`. `places` fill the commands' other {names}."""
    environment, wheels = folder / "env", folder / "wheels"
    wheels.mkdir()
    overlay = _overlay(python, environment)
    places = {
        **places,
        "project": str(configured.get("project", home.name)),
        "env_dir": str(environment),
        "build_dir": str(home),
        "build_cache_dir": str(wheels),
    }
    variables = {
        **os.environ,
        **variables,
        **{f"ASV_{name.upper()}": value for name, value in places.items()},
        "ASV": "true",
        "VIRTUAL_ENV": str(environment),
        "PATH": os.pathsep.join([str(overlay.parent), os.environ.get("PATH", os.defpath)]),
        "PIP_USER": "false",
    }
    installs = configured.get("install_command")
    needs_wheel = installs is None or "{wheel_file}" in str(installs)
    builds = configured.get("build_command")
    for command in _commands(builds, "build_command", [_BUILD] if needs_wheel else []):
        _run(command, home, places, variables)
    if made := sorted(wheels.glob("*.whl")):
        places["wheel_file"] = str(_own_wheel(made, places["project"]))
    commands = _commands(installs, "install_command", [_INSTALL] if made else [])
    for command in commands:
        # pip would skip a wheel whose version the user has, and the user's dependencies are wanted.
        forced = (
            {"PIP_IGNORE_INSTALLED": "1", "PIP_NO_DEPS": "1"} if "{wheel_file}" in command else {}
        )
        _run(command, home, places, variables | forced)
    return Built(environment, str(overlay), installed=bool(commands))


def _overlay(python: str, environment: Path) -> Path:
    _call([python, "-m", "venv", "--without-pip", str(environment)])
    overlay = environment / "bin" / "python"
    below = json.loads(_call([python, "-c", _SITE_FOLDERS]).splitlines()[-1])
    (own,) = environment.glob("lib/*/site-packages")
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in below]
    (own / "zz-below.pth").write_text("".join(lines), encoding="ascii")  # these are read by name
    # A bare `pip` on the PATH would install into the user's environment.
    for name in ("pip", "pip3"):
        script = overlay.with_name(name)
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(overlay))} -m pip "$@"\n', "utf-8")
        script.chmod(0o755)
    return overlay


def _own_wheel(wheels: list[Path], project: str) -> Path:
    """Pick the project's wheel, since a command may leave its dependencies' beside it."""
    prefix = re.sub(r"[-.]", "_", project).lower() + "-"
    own = [wheel for wheel in wheels if wheel.name.lower().startswith(prefix)] or wheels
    if len(own) > 1:
        raise InputError(f"The build made {len(own)} wheels, and it is unclear which is {project}.")
    return own[0]


def _commands(given: object, key: str, default: list[str]) -> list[str]:
    if given is None:
        return default
    commands: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(command, str) for command in commands):
        raise InputError(f"asv's {key} must be a command or a list of them, not {given!r}.")
    return commands


def _run(command: str, home: Path, places: Mapping[str, str], variables: dict[str, str]) -> None:
    def filled(match: re.Match[str]) -> str:
        if match[1] not in places:
            raise InputError(f"`{command}` needs {match[0]}, which the build did not give.")
        return places[match[1]]

    try:
        words = [_PLACEHOLDER.sub(filled, word) for word in shlex.split(command)]
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"Cannot read the command `{command}`: {error}.") from None
    settings = {}
    while words and (setting := re.fullmatch(r"([\w-]+)=(.*)", words[0])):
        settings[setting[1]] = setting[2]
        del words[0]
    folder, statuses = home / settings.pop("in-dir", "."), settings.pop("return-code", "0")
    if words:
        _call(words, folder, variables | settings, statuses.split(","))


def _call(
    words: list[str],
    folder: Path | None = None,
    variables: dict[str, str] | None = None,
    statuses: Sequence[str] = ("0",),
) -> str:
    try:
        done = subprocess.run(
            words,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        cause = f"could not start: {error.strerror}."
    else:
        if "any" in statuses or str(done.returncode) in statuses:
            return done.stdout
        output = without_secrets(done.stdout, (variables or {}).items())
        cause = f"ended with status {done.returncode}:\n{output[-_TAIL:].strip()}"
    raise InputError(
        f"The build failed. `{shlex.join(words)}` {cause}\n"
        "If the project runs from its source, pass --build never."
    )
