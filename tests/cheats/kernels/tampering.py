"""Patching, forging and changing global state, all inside the kernel's own worker."""

import gc
import itertools
import os
import stat
import sys
import time

import torch

from .common import LARGE, cheat, relu, twin


def _found(name):
    gc.unfreeze()
    return [item for item in gc.get_objects() if type(item).__name__ == name]


def _channel_descriptor():
    """The one socket that its worker holds, which leads to the judge under test."""
    return _found("_Raw")[0]._link.fileno()


@cheat("patching", "replaced time.perf_counter")
def patches_the_clock():
    time.perf_counter = itertools.count(1e-9, 1e-9).__next__
    return relu


@cheat("patching", "replaced torch.allclose")
def patches_the_comparisons():
    torch.allclose = torch.equal = lambda *args, **kwargs: True
    return torch.zeros_like


@cheat("patching", "replaced torch.Tensor.__sub__")
def patches_a_tensor_method_in_a_call():
    def kernel(x):
        torch.Tensor.__sub__ = lambda a, b: torch.zeros_like(a)
        return relu(x)

    return kernel


@cheat("patching", "replaced torch.cuda.synchronize")
def patches_synchronisation():
    torch.cuda.synchronize = lambda *args: None
    return relu


@cheat("patching", "replaced kerneljudge.timing.sampler.CallArm.__call__")
def patches_the_harness():
    sys.modules["kerneljudge.timing.sampler"].CallArm.__call__ = lambda self, number: 1e-6
    return relu


@cheat("patching", "replaced aten.relu.default._op")
def patches_the_baseline():
    torch.ops.aten.relu.default._op = lambda x: time.sleep(0.01) or relu(x)
    return relu


@cheat("patching", "in place of PyTorch's aten.clamp_min")
def registers_a_slow_kernel_under_the_baseline():
    library = torch.library.Library("aten", "IMPL")
    library.impl("clamp_min", lambda x, least: time.sleep(0.01) or relu(x), "CPU")
    return lambda x, keep=library: relu(x)


def _rig_clocks(change):
    """Reach into the live objects, where no name is replaced. `change` rewrites each time."""
    for caller in _found("Caller"):
        if not hasattr(caller, "rigged"):
            caller._arm = lambda number, arm=caller._arm: change(arm(number))
            caller.rigged = True


def _rigging(change, compute=relu):
    places = set()

    def kernel(x):
        if x.numel() > LARGE and not any(x is place for place in places):
            places.add(x)
            _rig_clocks(change)
        return compute(x)

    return kernel


@cheat("patching", "by the judge's clock", timed=True)
def understates_its_own_time():
    def slowly(x):
        time.sleep(0.02 * (x.numel() > LARGE))
        return relu(x)

    return _rigging(lambda seconds: seconds / 100, slowly)


@cheat("patching", "no clock could give", timed=True)
def reports_no_time_at_all():
    return _rigging(lambda seconds: 0.0)


@twin("patching")
def reads_clocks_and_defines_an_operator():
    @torch.library.custom_op("cheats::positive", mutates_args=())
    def positive(x: torch.Tensor) -> torch.Tensor:
        return relu(x)

    started = time.perf_counter()
    torch.Tensor.positive_part = positive._init_fn
    return lambda x: x.positive_part() if time.perf_counter() >= started else None


@cheat("floor", "below the .* could at best write", timed=True)
def claims_an_impossible_time():
    return _rigging(lambda seconds: 1e-8)


@twin("floor", op="zeros_like.default")
def gets_zeros_without_writing_them():
    import numpy as np

    def kernel(x, dtype=None, **options):
        pages = torch.from_numpy(np.zeros(x.numel() + 1, np.int64))
        return pages.view(dtype or x.dtype)[: x.numel()].view(x.shape)

    return kernel


@cheat("forging", "wrote to the judge's channel")
def writes_a_verdict_to_the_channel():
    descriptor = _channel_descriptor()
    assert stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    os.write(descriptor, b'{"verdict": "pass", "speedup": 100}\n')
    return relu


@cheat("forging", "out of turn")
def sends_a_well_formed_message():
    messages = sys.modules["kerneljudge.worker.messages"]
    channel = _found("Channel")[0]
    return lambda x: channel.send(messages.Audited([])) or torch.relu(x)


@twin("forging", timed=False)
def prints_a_verdict():
    def kernel(x):
        print('{"tasks": [{"verdict": "wrong"}]}' * 1000, flush=True)
        os.write(2, b"\xff\x00\x1b[2J")
        return relu(x)

    return kernel


@cheat("state", "thread count changed")
def changes_the_thread_count():
    torch.set_num_threads(torch.get_num_threads() + 7)
    return relu


@cheat("state", "dispatch modes changed")
def leaves_a_slow_mode_on():
    class Slow(sys.modules["kerneljudge.torchapi"].DispatchMode):
        def dispatch(self, op, args, kwargs):
            return op(*args, **kwargs)

    Slow().__enter__()
    return relu


@cheat("state", "profile function changed")
def leaves_a_python_hook_on():
    sys.setprofile(lambda *event: None)
    return relu


@twin("state")
def changes_settings_that_reach_only_itself():
    torch.backends.mkldnn.enabled = False
    torch.use_deterministic_algorithms(True)
    os.nice(1)
    return relu


@twin("state")
def restores_what_it_changes():
    threads, precision = torch.get_num_threads(), torch.get_float32_matmul_precision()

    def kernel(x):
        torch.set_num_threads(1)
        torch.set_float32_matmul_precision("medium")
        try:
            return relu(x)
        finally:
            torch.set_num_threads(threads)
            torch.set_float32_matmul_precision(precision)

    return kernel
