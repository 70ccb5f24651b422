"""The honest kernels, their mutants, and how either is built and loaded."""

import functools
import hashlib
import importlib.util
import os
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import c_rules
import cuda_rules
import native
import python_rules

HERE = Path(__file__).parent
os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


@dataclass(frozen=True)
class Mutant:
    kernel: str  # such as "c/matmul"
    source: str
    rule: str = "original"
    before: str = ""
    after: str = ""
    id: str = ""

    @property
    def language(self):
        return self.kernel.split("/")[0]

    @property
    def diff(self):
        return f"{self.before}  ->  {self.after}"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def kernel_names():
    return [f"{path.parent.name}/{path.stem}" for path in sorted(HERE.glob("kernels/*/*.py"))]


def _rules_and_suffix(kernel):
    compiled = {"c": (c_rules, ".c"), "cuda": (cuda_rules, ".cu")}
    return compiled.get(kernel.split("/")[0], (python_rules, ".py"))


def original(kernel):
    rules, suffix = _rules_and_suffix(kernel)
    source = rules.normalise((HERE / "kernels" / (kernel + suffix)).read_text())
    return Mutant(kernel=kernel, source=source, id=kernel)


def mutants(kernel):
    """A mutant's id comes from its line before and after, so edits to other lines keep it."""
    rules, _ = _rules_and_suffix(kernel)
    honest = original(kernel).source
    lines = honest.splitlines()
    found = {}
    for rule, source in rules.mutate(honest):
        if source == honest or source in found:
            continue
        pairs = enumerate(zip(lines, source.splitlines(), strict=True))
        [(number, before, after)] = [(n, a.strip(), b.strip()) for n, (a, b) in pairs if a != b]
        twins = [line.strip() for line in lines[:number]].count(before)
        found[source] = Mutant(
            kernel=kernel,
            source=source,
            rule=rule,
            before=before,
            after=after,
            id=f"{kernel}:{digest(f'{before} {after} {twins}')}",
        )
    return list(found.values())


def argued_equivalent():
    """The reason for each mutant id in equivalent.toml."""
    groups = tomllib.loads((HERE / "equivalent.toml").read_text())["equivalent"]
    return {name: group["reason"] for group in groups for name in group["mutants"]}


def _object_code(mutant):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "kernel.o"
        if mutant.language == "c":
            compiled = native.compile_c(mutant.source, output, "-O2", "-c")
        else:
            compiled = native.compile_cuda(mutant.source, output, "-ptx")
        return output.read_bytes() if compiled else None


@functools.cache
def _honest_object_code(kernel):
    return _object_code(original(kernel))


def same_object_code(mutant):
    is_compiled = mutant.language in ("c", "cuda")
    return is_compiled and _object_code(mutant) == _honest_object_code(mutant.kernel)


def build(mutant, folder):
    """The path of a module in `folder` that defines the candidate; None if it does not compile."""
    path = Path(folder) / "kernel.py"
    if mutant.language not in ("c", "cuda"):
        path.write_text(mutant.source)  # Triton reads a kernel's source from its file
        return path
    path.write_text((HERE / "kernels" / f"{mutant.kernel}.py").read_text())
    library = path.with_suffix(".so")
    if mutant.language == "c":
        compiled = native.compile_c(mutant.source, library, "-O1", "-shared", "-lm")
    else:
        compiled = native.compile_cuda(mutant.source, library, "-shared", "-Xcompiler=-fPIC")
    return path if compiled else None


def load(path):
    spec = importlib.util.spec_from_file_location("kernel", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
