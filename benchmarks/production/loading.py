"""Loading one file of a library, unedited, without the rest of it, which needs a GPU."""

import ast
import importlib
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from kerneljudge import cuda_means_cpu

# The folder of each library's package, under the one that holds the checkouts.
PACKAGES = {
    "mamba_ssm": "mamba/mamba_ssm",
    "fla": "flash-linear-attention/fla",
    "liger_kernel": "Liger-Kernel/src/liger_kernel",
    "liger_tests": "Liger-Kernel/test/transformers",
    "flash_attn": "flash-attention/flash_attn",
    "unsloth": "unsloth/unsloth",
    "vllm": "vllm/vllm",
    "flag_gems": "FlagGems/flag_gems",
}
# Their `__init__` would import all of the library.
BARE = """mamba_ssm fla fla.ops fla.modules flash_attn unsloth unsloth.kernels vllm flag_gems
flag_gems.ops flag_gems.fused liger_kernel liger_kernel.ops"""
PARTIAL = ("vllm", "unsloth", "liger_tests")  # they import packages that no kernel needs


class Libraries:
    """`edit` is a module's name, a text in it, and what takes the place of its first occurrence."""

    def __init__(self, root, edit=None):
        self._root, self._edit = root, edit
        os.environ |= {"GEMS_VENDOR": "nvidia", "TRITON_F32_DEFAULT": "ieee"}  # as their tests do
        for name in BARE.split():
            stand_in(name, __path__=[str(self._path(name))], __version__="0")
        platform = SimpleNamespace(
            fp8_dtype=lambda: torch.float8_e4m3fn, is_cuda=lambda: True, is_rocm=lambda: False
        )
        stand_in("vllm.platforms", current_platform=platform)
        stand_in("vllm.triton_utils", triton=triton, tl=tl, HAS_TRITON=True)

    def __call__(self, name):
        """The module, less its statements that need a package which is not here."""
        lacking = (ImportError, NameError) if name.startswith(PARTIAL) else ()
        if name.startswith("fla."):  # its `__init__` must not find the module half made
            with cuda_means_cpu():
                importlib.import_module(name.rpartition(".")[0])
        module, file, statements = self._read(name)
        future = [node for node in statements if getattr(node, "module", "") == "__future__"]
        with cuda_means_cpu():
            for node in statements:
                with suppress(*lacking):
                    _run([*future, node], file, module)
        return module

    def definitions(self, name, *wanted, **known):
        """Only these of the module's definitions, beside the usual imports and those `known`."""
        module, file, statements = self._read(name)
        vars(module).update(torch=torch, F=F, Tensor=torch.Tensor, triton=triton, tl=tl, **known)
        for node in statements:
            if getattr(node, "name", getattr(getattr(node, "target", None), "id", "")) in wanted:
                _run([node], file, module)
        return module

    def _read(self, name):
        file = self._path(name).with_suffix(".py")
        text = file.read_text()
        if self._edit and self._edit[0] == name:
            _, old, new = self._edit
            assert old in text, f"{file} has no {old}"
            file, text = Path(tempfile.mkdtemp()) / file.name, text.replace(old, new, 1)
            file.write_text(text)
        module = stand_in(name, __file__=str(file), __package__=name.rpartition(".")[0])
        return module, file, ast.parse(text).body

    def _path(self, name):
        package, *rest = name.split(".")
        return self._root.joinpath(PACKAGES[package], *rest)


def _run(statements, file, module):
    exec(compile(ast.Module(statements, []), file, "exec"), vars(module))


def stand_in(name, **names):
    module = sys.modules.setdefault(name, ModuleType(name))
    vars(module).update(names)
    return module
