"""Whether this machine can judge kernels in a language."""

import importlib.util
import shutil

from kerneljudge.api.judge.languages import Language
from kerneljudge.errors import InputError, missing_extra


def check_usable(language: Language, device: str) -> None:
    """Refuse a language that this machine could not judge, before anyone pays for it."""
    if language.name == "triton" and not importlib.util.find_spec("triton"):
        raise missing_extra("The language triton", "triton")
    if language.name == "c" and device != "cpu":
        raise InputError("The language c needs --device cpu.")
    compiler = {"c": "cc", "cuda": "nvcc"}.get(language.name)
    if language.name == "cuda" and device == "cpu":  # where NVIDIA's wheels will do
        from kerneljudge.runtimes.cuda import toolkit  # which imports PyTorch

        if not toolkit.find_nvcc():
            raise InputError(f"The language cuda needs nvcc: {toolkit.HOW_TO_INSTALL}.")
    elif compiler and not shutil.which(compiler):
        raise InputError(f"The language {language.name} needs {compiler} on the PATH.")
