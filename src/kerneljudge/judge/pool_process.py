"""A pooled judge's process: it answers its pool's requests, one at a time, until it is ended."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any, NoReturn

from kerneljudge.errors import InputError, JudgeError
from kerneljudge.process.imports import import_frozen
from kerneljudge.process.server import Server

GRADE = "kerneljudge.judge.grading:grade"  # the one request that gets the fork server too


def serve_forked(link: Connection, server: Server, most_threads: int) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # standard output may be a JSON document

    def work() -> None:
        import torch

        try:
            torch.set_num_threads(min(torch.get_num_threads(), most_threads))
            _serve(link, server)
        finally:
            os._exit(1)

    # On a new thread, since the OpenMP pool of the one that forked did not come along.
    threading.Thread(target=work, daemon=True).start()
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _serve_started(link: Connection) -> NoReturn:
    try:
        # First, so that its import of PyTorch runs beside ours.
        server = Server.start(**vars(link.recv()))
    except InputError as error:
        advice = "To run generated code with all your rights, pass --no-sandbox"
        while True:
            link.recv()
            link.send(InputError(f"{error} {advice} (in Python, sandbox=False)."))
    import_frozen(GRADE.partition(":")[0])
    _serve(link, server)


def _serve(link: Connection, server: Server) -> NoReturn:
    gc.freeze()  # or every full collection would walk all of PyTorch
    while True:
        function, *args = link.recv()
        if function == GRADE:
            args.insert(2, server)
        link.send(_try(function, args))


def _try(function: str, args: list[Any]) -> Any:
    try:
        return resolve_name(function)(*args)
    except (InputError, JudgeError) as error:
        return error
    except Exception:  # noqa: BLE001 - ours; the caller raises it, and this process serves on
        return JudgeError(traceback.format_exc())


def _end_with_caller() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_caller, daemon=True).start()
    try:
        _serve_started(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)
