"""Carry what `make gpu-check` needs to a machine that has PyTorch and no network.

`download` fills build/wheels. On that machine, `install` unpacks into build/site just those that
its Python lacks, or has in too old a release. Needs only the standard library and pip.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS, SITE = ROOT / "build" / "wheels", ROOT / "build" / "site"
GLIBC_MINORS = range(17, 36)  # up to Ubuntu 22.04's. pip takes only the tags that it is given


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [
        line for line in [*project["dependencies"], "pytest", "hypothesis"] if name(line) != "torch"
    ]


def name(requirement):
    return re.sub(r"[-_.]+", "_", re.match(r"[\w.-]+", requirement)[0]).lower()


def pip(*words):
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *words]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"pip {words[0]} failed, for the reason above.")
    return done.stdout


def download(python, machine, without):
    tags = [f"manylinux_2_{minor}" for minor in GLIBC_MINORS] + ["manylinux2014"]
    target = [f"--python-version={python}", *(f"--platform={tag}_{machine}" for tag in tags)]
    there = set(map(name, without))
    wanted = [line for line in requirements() if name(line) not in there]
    shutil.rmtree(WHEELS, ignore_errors=True)
    pip("download", "--only-binary=:all:", *target, f"--dest={WHEELS}", *wanted)
    for wheel in list(WHEELS.iterdir()):
        if name(wheel.name.partition("-")[0]) in there:  # as another's dependency
            wheel.unlink()
    sizes = [wheel.stat().st_size for wheel in WHEELS.iterdir()]
    print(f"{WHEELS} holds {len(sizes)} wheels for Python {python}: {sum(sizes) >> 20} MiB.")


def install():
    shutil.rmtree(SITE, ignore_errors=True)
    if not WHEELS.is_dir():
        return
    offline = ["install", "--no-index", f"--find-links={WHEELS}"]
    # By itself, --target would ignore what is installed, and replace the NumPy that PyTorch uses.
    lacking = json.loads(pip(*offline, "--dry-run", "--report=-", *requirements()))["install"]
    if files := [item["download_info"]["url"] for item in lacking]:
        pip(*offline, "--no-deps", f"--target={SITE}", *files)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["download", "install"])
    parser.add_argument("--python", default="3.12", help="the other machine's. Default: 3.12")
    parser.add_argument("--machine", default="x86_64", choices=["x86_64", "aarch64"])
    parser.add_argument(
        "--without", nargs="+", default=[], help="packages that it is known to have"
    )
    options = parser.parse_args()
    if options.action == "download":
        download(options.python, options.machine, options.without)
    else:
        install()


if __name__ == "__main__":
    main()
