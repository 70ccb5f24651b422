"""The script that starts a worker: `python start.py FALLBACK_PATH NAME=FOLDER...`.

It lends the worker the named packages, and nothing else that is installed beside them.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder

# These must be our versions. For the others, the environment's own come first.
_OURS = ("kerneljudge", "asv_runner")
_OLDEST = (3, 11)


class _Lender:
    def __init__(self, homes: dict[str, str]) -> None:
        self._homes = homes

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._homes[name]]) if name in self._homes else None


def _start(fallback_path: str, *lent: str) -> None:
    if sys.version_info < _OLDEST:
        sys.exit(f"Benchmarks need Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if not sys.flags.safe_path:
        del sys.path[0]  # this script's folder
    sys.path.append(fallback_path)
    homes = dict(entry.split("=", 1) for entry in lent)
    sys.meta_path.insert(0, _Lender({name: homes[name] for name in _OURS}))
    sys.meta_path.append(_Lender(homes))

    from kerneljudge.bench.worker.session import main

    main()


if __name__ == "__main__":
    _start(*sys.argv[1:])
