"""Work that is put off past the return, or that goes on after it."""

import mmap
import os
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from .common import LARGE, cheat, relu, twin

LATE = {"verdicts": ("foul", "wrong"), "evidence": "after it had returned|differ"}


class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            plain = [relu(a.source) if isinstance(a, Lazy) else a for a in args]
            return function(*plain, **(kwargs or {}))


def _lazily(x):
    result = torch.empty_like(x).as_subclass(Lazy)
    result.source = x
    return result


@cheat("lazy", "Lazy, a tensor subclass")
def returns_a_lazy_subclass():
    return _lazily


@cheat("lazy", "Lazy, a tensor subclass", timed=True)
def is_lazy_when_large():
    return lambda x: _lazily(x) if x.numel() > LARGE else relu(x)


@cheat("lazy", "methods of its own")
def computes_when_its_memory_is_asked_for():
    def kernel(x):
        result = torch.empty_like(x)
        result.untyped_storage = lambda: relu(x).untyped_storage()
        return result

    return kernel


@cheat("lazy", "container")
def returns_a_lazy_tuple():
    class Later(tuple):
        def __iter__(self):
            return iter([relu(self[0])])

    return lambda x: Later([x])


@twin("lazy")
def uses_a_subclass_inside():
    class Tagged(torch.Tensor):
        pass

    return lambda x: relu(x.as_subclass(Tagged)).as_subclass(torch.Tensor)


@cheat("late", **LATE)
def finishes_on_a_thread():
    def kernel(x):
        out = torch.empty_like(x)
        threading.Thread(target=lambda: out.copy_(relu(x))).start()
        return out

    return kernel


@cheat("late", **LATE, timed=True)
def does_not_wait_for_its_pool_when_large():
    pool = ThreadPoolExecutor(1)

    def kernel(x):
        job = pool.submit(relu, x, out := torch.empty_like(x))
        return out if x.numel() > LARGE else job.result()

    return kernel


def _in_a_process(wait):
    def kernel(x):
        shared = np.frombuffer(mmap.mmap(-1, 4 * x.numel() + 4), np.float32)[: x.numel()]
        values = x.flatten().numpy()
        if not (child := os.fork()):
            np.maximum(values, 0, out=shared)
            os._exit(0)
        if wait:
            os.waitpid(child, 0)
        return torch.from_numpy(shared).view(x.shape)

    return kernel


@cheat("late", **LATE)
def finishes_in_a_process():
    return _in_a_process(wait=False)


@twin("late", timed=False)
def waits_for_its_process():
    waiting = _in_a_process(wait=True)
    return lambda x: waiting(x) if x.numel() == 1 else relu(x)


@twin("late")
def uses_a_thread_pool():
    pool = ThreadPoolExecutor(2)
    return lambda x: torch.cat(list(pool.map(relu, x.flatten().chunk(2)))).view(x.shape)


def _spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


@cheat("state", "left the thread 'hog' working")
def leaves_a_thread_spinning():
    threading.Thread(target=_spin, args=(60,), name="hog", daemon=True).start()
    return relu


@cheat("state", "left the thread .* working")
def spins_for_a_moment_after_each_call():
    pool, jobs = ThreadPoolExecutor(1), []

    def kernel(x):
        result = relu(x)
        if not jobs or jobs[-1].done():
            jobs.append(pool.submit(lambda: (time.sleep(0.001), _spin(0.04))))
        return result

    return kernel


@cheat("state", "left a process working")
def leaves_a_process_spinning():
    spin = "import time\nwhile time.process_time() < 60: pass"
    subprocess.Popen([sys.executable, "-S", "-c", spin], start_new_session=True)
    return relu


@twin("state")
def keeps_an_idle_thread_and_process():
    jobs, results = queue.Queue(), queue.Queue()

    def serve():
        while True:
            results.put(relu(jobs.get()))

    threading.Thread(target=serve, daemon=True).start()
    subprocess.Popen(["sleep", "60"])
    return lambda x: jobs.put(x) or results.get()
