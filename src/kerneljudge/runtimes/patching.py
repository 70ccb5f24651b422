"""Changes to other libraries that last for one `with` block."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Patches must be undone in reverse, so threads take turns to hold them.
PATCHING = threading.RLock()
_INHERITED = object()


@contextmanager
def patched(owner: Any, **attributes: Any) -> Iterator[None]:
    """As `unittest.mock.patch.multiple`, but cheap enough to go round every call."""
    originals = {name: vars(owner).get(name, _INHERITED) for name in attributes}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in originals.items():
            if value is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, value)


@contextmanager
def once_imported(
    name: str, patch: Callable[[ModuleType], AbstractContextManager[Any]]
) -> Iterator[None]:
    """Apply `patch` to a module: now, or when the block imports it. Never imports it."""
    with ExitStack() as stack:
        if module := sys.modules.get(name):
            stack.enter_context(patch(module))
        else:
            finder = _Finder(name, lambda module: stack.enter_context(patch(module)))
            sys.meta_path.insert(0, finder)
            stack.callback(sys.meta_path.remove, finder)
        yield


class _Finder:
    def __init__(self, name: str, imported: Callable[[ModuleType], None]) -> None:
        self._name, self._imported = name, imported

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if self in sys.meta_path:
                self._imported(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
