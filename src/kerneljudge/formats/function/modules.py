"""Running a problem's own code. It is the user's statement of what is right, so it is trusted."""

import linecache
import random
import sys
import tempfile
import traceback
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from kerneljudge.core.records import Source
from kerneljudge.core.sources import importing_from, write_source
from kerneljudge.errors import InputError
from kerneljudge.numerics.formats import default_dtype
from kerneljudge.process import watch

MODULE = "kerneljudge_problem"


class ProblemFault(InputError):
    """The problem's own code raised."""


@contextmanager
def problem_code(doing: str) -> Iterator[None]:
    """Around the user's reference, whose faults are bad input and whose prints are not results."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (InputError, torch.OutOfMemoryError):  # a full GPU says nothing of the reference
        raise
    except (Exception, SystemExit) as error:
        summary = str(error).strip().partition("\n")[0][:300]
        why = f"{doing} raised {type(error).__name__}: {summary}{_place(error)}"
        raise ProblemFault(why) from error


def _place(error: BaseException) -> str:
    """The innermost line of the problem's own file."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [(f, line) for f, line in frames if f.f_globals.get("__name__") == MODULE]
    return f" ({Path(own[-1][0].f_code.co_filename).name}, line {own[-1][1]})" if own else ""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Every generator that a problem may use starts from `seed`, and is put back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` takes milliseconds
        if torch.cuda.is_available():
            torch.cuda.manual_seed_all(seed)
        random.seed(seed)
        np.random.seed(seed % (1 << 32))
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


@contextmanager
def neighbours(source: Source) -> Iterator[Path | None]:
    """While it lasts, the problem can import the files that were beside it."""
    if len(source.files) + len(source.binaries) == 1:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix=watch.PROBLEM_FOLDER) as folder:
        write_source(source, Path(folder))
        with importing_from(Path(folder)):
            yield Path(folder)


def entry_text(source: Source) -> str:
    if source.entry_text is None:
        raise InputError(f"{source.entry}: not UTF-8. Save it as UTF-8.")
    return source.entry_text


def new_module(text: str, file: str) -> ModuleType:
    """An empty module for a problem's text to be run in."""
    # A bare name is one problem's, at whatever sizes. A copy's path is new each time.
    watch.admit(f"{Path(file).name} {zlib.crc32(text.encode())}" if "/" in file else file)
    module = ModuleType(MODULE)
    module.__file__ = file
    sys.modules[MODULE] = module  # dataclasses look it up
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    return module


def check_defines(module: ModuleType, functions: Iterable[str]) -> None:
    for name in functions:
        if not callable(getattr(module, name, None)):
            raise InputError(f"{Path(module.__file__ or '').name} does not define {name}.")


def run_module(text: str, file: str) -> tuple[ModuleType, torch.dtype]:
    """The module, and the default type that it sets."""
    module = new_module(text, file)
    with problem_code(Path(file).name), default_dtype(torch.float32), seeded(0):
        exec(compile(text, file, "exec"), vars(module))
        return module, torch.get_default_dtype()
