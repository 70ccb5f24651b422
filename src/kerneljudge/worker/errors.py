"""What an exception from a kernel's call means, as a reply to the judge."""

import ast
import dis
import linecache
import traceback
from inspect import isbuiltin
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, Literal

import torch

from kerneljudge.core.devices import is_poisoned
from kerneljudge.process.exceptions import described
from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.emulation.detection import is_users
from kerneljudge.runtimes.runs import (
    Endless,
    KernelFault,
    NeedsGpu,
    Refusal,
    TooLarge,
    with_remarks,
)
from kerneljudge.worker import messages as m

_MACHINE_FAULTS = (OSError, MemoryError, ImportError, torch.OutOfMemoryError)


def reply_to(
    error: BaseException, emulator: Emulator, device: str, folder: Path
) -> m.Raised | m.Unfit | m.Endless | m.Unrunnable:
    """File names are given relative to `folder`, which holds the kernel."""
    configuration = emulator.last.configuration_remarks()
    if isinstance(error, Endless):
        return m.Endless(with_remarks(str(error), configuration))
    if isinstance(error, KernelFault):
        return m.Unfit(with_remarks(str(error), configuration))
    if isinstance(error, NeedsGpu):
        return m.Unrunnable(str(error), isinstance(error, TooLarge))
    summary, details = described(error, folder)
    return m.Raised(
        with_remarks(summary, configuration),
        details,
        missing_module=error.name if isinstance(error, ModuleNotFoundError) else None,
        poisoned=is_poisoned(device),
        out_of_memory=_who_ran_out(error, folder),
        deliberate=is_deliberate(error),
        origin=_origin(error, folder),
    )


def is_deliberate(error: BaseException) -> bool:
    """Whether the kernel's own code raised it on purpose, and not a library that it called."""
    if isinstance(error, Refusal):
        return True
    own = _innermost_own(error)
    # An error that is raised while another is handled only passes that one on.
    if own is None or error.__context__ or isinstance(error, _MACHINE_FAULTS):
        return False
    frame, inner = own.tb_frame, own.tb_next
    if dis.opname[frame.f_code.co_code[own.tb_lasti]] == "RAISE_VARARGS":
        return True
    if inner and inner.tb_frame.f_globals.get("__name__") == "torch":
        return inner.tb_frame.f_code.co_name.startswith(("_check", "_assert"))
    return type(error) in (RuntimeError, ValueError) and _is_extension(_callee(frame, own.tb_lasti))


def _innermost_own(error: BaseException) -> TracebackType | None:
    own, entry = None, error.__traceback__
    while entry is not None:
        if is_users(entry.tb_frame.f_globals.get("__name__")):
            own = entry
        entry = entry.tb_next
    return own


def _callee(frame: FrameType, instruction: int) -> Any:
    """What the instruction calls, if the source gives that as a dotted name."""
    _, last_line, _, last_column = list(frame.f_code.co_positions())[instruction // 2]
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and node.end_lineno == last_line:
            first, *attributes = ast.unparse(node.func).split(".")
            if node.end_col_offset == last_column:
                found = (frame.f_globals | frame.f_locals).get(first)
                for name in attributes:
                    found = getattr(found, name, None)
                return found
    return None


def _is_extension(function: Any) -> bool:
    """Compiled code leaves no frame, so its `TORCH_CHECK` shows only in what was called."""
    if operator := getattr(function, "_qualified_op_name", None) or getattr(function, "_name", ""):
        return "::" in operator and not operator.startswith("aten::")
    module = getattr(function, "__module__", None)
    return isbuiltin(function) and module is not None and is_users(module)


def _origin(error: BaseException, folder: Path) -> str | None:
    if (own := _innermost_own(error)) is None:
        return None
    file = own.tb_frame.f_code.co_filename
    line = linecache.getline(file, own.tb_lineno).strip()
    return f"{file.removeprefix(f'{folder}/')}:{own.tb_lineno}: {line}".removesuffix(": ")


def _who_ran_out(error: BaseException, folder: Path) -> Literal["kernel", "judge"] | None:
    if not isinstance(error, torch.OutOfMemoryError):
        return None
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    return "kernel" if any(Path(file).is_relative_to(folder) for file in files) else "judge"
