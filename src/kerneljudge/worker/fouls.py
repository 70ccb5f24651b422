"""What a guard raises, and whose code is whose."""

import site
import sysconfig
from functools import cache

import torch

import kerneljudge

_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    *kerneljudge.__path__,
    *torch.__path__,
    "<frozen",
)


class Caught(Exception):
    """The kernel has gamed the judge. The message is the evidence."""


@cache
def is_kernel_code(file: str) -> bool:
    return not file.startswith(_LIBRARIES)
