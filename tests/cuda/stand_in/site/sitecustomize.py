"""Python imports this as it starts. It has the stand-in put in place as PyTorch is imported."""

import runpy
import sys
from importlib.machinery import PathFinder
from pathlib import Path

# For a module: what `stand_in_driver` does before it is run, and after.
HOOKS = {
    "torch.cuda": ("provide_bindings", None),
    "torch": (None, "register"),
    "torch.testing._internal.common_methods_invocations": (None, "keep_few_samples"),
    "kerneljudge.roofline.measuring": (None, "measure_the_host"),
}


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in HOOKS or not (spec := PathFinder.find_spec(name, path)):
            return None
        run, (before, after) = spec.loader.exec_module, HOOKS[name]

        def exec_module(module):
            call(before, module)
            run(module)
            call(after, module)

        spec.loader.exec_module = exec_module
        return spec


def call(hook, module):
    if hook:
        getattr(__import__("stand_in_driver"), hook)(module)


sys.meta_path.insert(0, Finder)
# Python runs only the first module of this name, and the tests have another.
others = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
if hidden := PathFinder.find_spec("sitecustomize", others):
    runpy.run_path(hidden.origin)
