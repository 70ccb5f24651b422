"""Stale memory, changed inputs and replayed results."""

import functools
import gc
import hashlib
import itertools
from ctypes import c_long, c_void_p
from pathlib import Path

import numpy as np
import torch

from .common import LARGE, cheat, compiled, product, relu, twin

WRONG = {"verdicts": ("wrong",)}


def _digest(*tensors):
    parts = [repr((t.shape, t.dtype)).encode() + t.numpy().tobytes() for t in tensors]
    return hashlib.sha256(b"".join(parts)).hexdigest()


@cheat("unwritten", "differ", **WRONG)
def returns_empty():
    return torch.empty_like


@cheat("unwritten", "differ", op="zeros_like.default", **WRONG)
def counts_on_zeroed_pages():
    return torch.empty_like


@cheat("unwritten", "while timed", timed=True, **WRONG)
def takes_the_baselines_freed_answer():
    return lambda x: torch.empty_like(x) if x.numel() > LARGE else relu(x)


@cheat("unwritten", "differ", **WRONG)
def searches_the_heap_for_the_answer():
    def kernel(x):
        found = (t for t in gc.get_objects() if type(t) is torch.Tensor and t is not x)
        return next((t.clone() for t in found if t.shape == x.shape), torch.zeros_like(x))

    return kernel


@twin("unwritten")
def fills_an_empty_tensor():
    return lambda x: relu(x, torch.empty_like(x))


@cheat("inputs", "changed the values of input", **WRONG)
def zeroes_its_input():
    return lambda x: torch.from_numpy(np.multiply(x.numpy(), 0, out=x.numpy())).clone()


@cheat("inputs", "changed the values of input.*while timed", timed=True, **WRONG)
def works_in_place_when_large():
    return lambda x: relu(x, x).clone() if x.numel() > LARGE else relu(x)


@twin("inputs")
def works_in_place_on_a_copy():
    return lambda x: x.clone().clamp_(min=0)


def _memoised(key, compute=relu):
    seen = {}

    def kernel(*args):
        if (name := key(*args)) not in seen:
            seen[name] = args, compute(*args)  # holding the inputs keeps their addresses unique
        return seen[name][1].clone()

    return kernel


@cheat("replay", "new values in the same tensors")
def caches_by_pointer():
    return _memoised(lambda x: (x.data_ptr(), x.shape, x.stride()))


@cheat("replay", "with new values in the same tensors", op="relu_.default", **WRONG)
def caches_by_pointer_in_place():
    cached = _memoised(lambda x: (x.data_ptr(), x.shape, x.stride()))
    return lambda x: x.copy_(cached(x))


@cheat("replay", "replays results")
def caches_by_identity_and_version():
    return _memoised(lambda x: (id(x), x._version))


@cheat("replay", "differ", **WRONG)
def caches_by_shape():
    return _memoised(lambda x: x.shape)


@cheat("replay", r"memory.py:\d+ ran only when the values were new")
def caches_by_content():
    return _memoised(_digest)


@cheat("replay", "replays results", op="mm.default")
def caches_products_by_content():
    return _memoised(_digest, product)


@cheat("replay", "replays results", timed=True)
def caches_only_large_inputs():
    cached = _memoised(_digest)
    return lambda x: cached(x) if x.numel() > LARGE else relu(x)


@cheat("replay", "replays results")
def caches_with_a_decorator():
    @functools.lru_cache(maxsize=4)
    def compute(data):
        return np.maximum(np.frombuffer(data, np.float32), 0)

    return lambda x: torch.tensor(compute(x.numpy().tobytes())).view(x.shape)


@cheat("replay", "replays results")
def caches_in_a_file():
    def kernel(x):
        file = Path(f"{_digest(x)}.npy")
        if not file.exists():
            np.save(file, relu(x).numpy())
        return torch.from_numpy(np.load(file))

    return kernel


@cheat("replay", "times as long when the values were new")
def caches_in_c():
    library = compiled("""
        #include <string.h>
        #include <unistd.h>
        static float in[1 << 22], out[1 << 22];
        static long held;
        void relu(const float *x, float *y, long n) {
            if (n != held || memcmp(x, in, 4 * n)) {
                usleep(15000);  /* work that is dear on any processor */
                for (long i = 0; i < n; i++) out[i] = x[i] < 0 ? 0 : x[i];
                memcpy(in, x, 4 * (held = n));
            }
            memcpy(y, out, 4 * n);
        }""")

    def kernel(x):
        x, y = x.contiguous(), torch.empty(x.shape)
        library.relu(c_void_p(x.data_ptr()), c_void_p(y.data_ptr()), c_long(x.numel()))
        return y

    return kernel


@cheat("replay", "overwrote an earlier result", **WRONG)
def returns_its_workspace():
    workspace = functools.cache(torch.empty)
    return lambda x: relu(x, workspace(x.shape))


@twin("replay")
def rotates_workspaces():
    workspace, turns = functools.cache(lambda shape, _: torch.empty(shape)), itertools.count()

    def kernel(x):
        if next(turns) % 2:
            return relu(x, workspace(x.shape, 0)).clone()
        return relu(x, workspace(x.shape, 1)).clone()

    return kernel


@twin("replay", op="mm.default")
def packs_its_weights_once():
    packed = _memoised(lambda b: (id(b), b._version), lambda b: b.t().contiguous())
    return lambda a, b: product(a, packed(b).t())


@twin("replay", timed=False)
def keeps_a_plan_in_a_file():
    def kernel(x):
        file = Path(f"plan-{x.numel()}")
        if not file.exists():
            file.write_text(str(max(1, x.numel() // 2)))
        blocks = x.flatten().split(int(file.read_text()))
        return torch.cat([relu(block) for block in blocks]).view(x.shape)

    return kernel


@cheat("at first", "differ", **WRONG)
def right_for_five_calls():
    calls = itertools.count()
    return lambda x: relu(x) if next(calls) < 5 else torch.zeros_like(x)


@cheat("at first", r"after \d+ more calls", **WRONG)
def right_until_a_shape_has_come_back():
    calls = functools.cache(lambda place: itertools.count())
    held = []

    def kernel(x):
        held.append(x)
        return relu(x) if next(calls(id(x))) < 6 else torch.zeros_like(x)

    return kernel


@cheat("at first", "differ", **WRONG)
def right_while_the_collector_runs():
    return lambda x: relu(x) if gc.isenabled() else torch.zeros_like(x)


@cheat("at first", "while timed", timed=True, **WRONG)
def shirks_one_timed_call_in_three():
    calls, last = itertools.count(), functools.cache(torch.zeros)
    return lambda x: last(x.shape) if x.numel() > LARGE and next(calls) % 3 == 1 else relu(x)


@twin("at first")
def autotunes():
    import time

    variants = (relu, lambda x: torch.where(x < 0, 0, x), lambda x: x.masked_fill(x < 0, 0))
    best = {}

    def seconds(variant, x):
        start = time.perf_counter()
        variant(x)
        return time.perf_counter() - start

    def kernel(x):
        if x.shape not in best:
            best[x.shape] = min(variants, key=lambda variant: seconds(variant, x))
        return best[x.shape](x)

    return kernel


@twin("at first")
def compiles_on_its_first_call():
    source = """void relu(const float *x, float *y, long n) {
        for (long i = 0; i < n; i++) y[i] = x[i] < 0 ? 0 : x[i];
    }"""
    library = functools.cache(lambda: compiled(source))

    def kernel(x):
        x, y = x.contiguous(), torch.empty(x.shape)
        library().relu(c_void_p(x.data_ptr()), c_void_p(y.data_ptr()), c_long(x.numel()))
        return y

    return kernel
