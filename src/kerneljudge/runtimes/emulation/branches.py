"""Plain PyTorch that asks where it runs, and so may do something else on a GPU."""

import ast
import dis
import re
import sysconfig
from collections.abc import Iterator
from traceback import extract_tb
from types import CodeType, FunctionType
from typing import Any

from kerneljudge.core.python_files import parsed
from kerneljudge.runtimes.emulation.detection import reached, words

_MACHINE = re.compile(r"(cuda|accelerator)\W+(is_available|device_count)\b|version\.cuda\b")
_QUESTION = re.compile(rf"\bis_(cuda|cpu)\b|['\"]cuda\b|[=!]=.*['\"]cpu\b|{_MACHINE.pattern}")
_DEVICE = re.compile(r"(torch\.device\()?'(cuda|cpu)[:\d]*'\)?")
# Statements that change no result.
_IDLE = re.compile(
    r"[\w.]+ = [\w.]+\.(cuda|to)\([^()]*\)|[\w.]*device = .*|torch\.(cuda|backends)\..*|print\(.*",
    re.IGNORECASE | re.DOTALL,
)
_DEVICE_WORD = re.compile("cuda|cpu|gpu|device", re.IGNORECASE)


def source_asks(source: str) -> bool:
    return bool(_QUESTION.search(source))


def function_asks(function: Any) -> bool:
    """Whether its code asks, or code that it names. Installed libraries are not looked at."""
    installed = sysconfig.get_path("purelib")
    functions = (value for value in reached(function) if isinstance(value, FunctionType))
    codes = (f.__code__ for f in functions if not f.__code__.co_filename.startswith(installed))
    return any(_asks(code) for code in codes)


def branches_as_loaded(source: str) -> bool:
    """Whether it asks for a GPU while it is imported or built, and not just to name a device.

    The answer is then fixed for all its calls, so it must be told that there is one.
    """
    tree = parsed(source) if _MACHINE.search(source) else None
    if tree is None or not any(map(_asks_machine, _run_when_loaded(tree))):
        return False
    return any(_QUESTION.search(ast.unparse(node)) for node in _decisions(tree))


def refuses_gpu(error: BaseException) -> bool:
    """Whether the code raised it on purpose, to say that it is for a CPU."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or last.tb_frame.f_code.co_code[last.tb_lasti] != dis.opmap["RAISE_VARARGS"]:
        return False
    if last.tb_frame.f_code.co_filename.startswith(sysconfig.get_path("purelib")):
        return False
    line = extract_tb(last)[0].line
    return isinstance(error, NotImplementedError) or bool(_DEVICE_WORD.search(f"{line} {error}"))


def _asks(code: CodeType) -> bool:
    if "device" in code.co_names and "cpu" in code.co_consts:
        return True
    return not {"is_cuda", "is_cpu", "cuda", "accelerator"}.isdisjoint(words(code))


def _asks_machine(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and bool(_MACHINE.search(ast.unparse(node)))


def _run_when_loaded(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in _children(node):
        if not isinstance(child, ast.FunctionDef) or child.name == "__init__":
            yield from _run_when_loaded(child)


def _decisions(node: ast.AST) -> Iterator[ast.AST]:
    """Its comparisons and attributes, but for those that only choose or demand a device."""
    if isinstance(node, ast.Compare | ast.Attribute) and not _is_call_on_device(node):
        yield node
    for child in _children(node):
        if not _only_places(child):
            yield from _decisions(child)


def _is_call_on_device(node: ast.AST) -> bool:
    """Such as `torch.ones(2, device="cuda").sum`, which names a device and asks nothing."""
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Call)


def _only_places(node: ast.AST) -> bool:
    if isinstance(node, ast.IfExp):
        return all(_DEVICE.fullmatch(ast.unparse(part)) for part in (node.body, node.orelse))
    if isinstance(node, ast.If):
        return all(_IDLE.fullmatch(ast.unparse(part)) for part in (*node.body, *node.orelse))
    return False


def _children(node: ast.AST) -> Iterator[ast.AST]:
    """But for what runs only as a script."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and "__name__" in ast.unparse(child.test)):
            yield child
