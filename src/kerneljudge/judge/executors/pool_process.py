"""A pooled judge's process: it answers its pool's requests, one at a time, until it is ended."""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.process import watch
from kerneljudge.process.builds import remove_tree
from kerneljudge.process.imports import import_frozen
from kerneljudge.process.server import Server

GRADE = "kerneljudge.judge.grading:grade"  # the one request that gets the fork server too


def serve_forked(
    link: Connection, folder: Path, server: Server | None, most_threads: int
) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # standard output may be a JSON document
    sys.stdout = sys.stderr = sys.__stderr__  # a progress bar's stand-ins may have been locked

    def work() -> None:
        import torch

        try:
            torch.set_num_threads(min(torch.get_num_threads(), most_threads))
            _serve(link, folder, server)
        except BaseException:  # noqa: BLE001 - a fork must never return into its parent's code
            traceback.print_exc()
            os._exit(watch.OWN_FAULT)

    # On a new thread, since the OpenMP pool of the one that forked did not come along.
    threading.Thread(target=work, daemon=True).start()
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _leave(folder)


def _serve_started(link: Connection, folder: Path) -> NoReturn:
    try:
        # First, so that its import of PyTorch runs beside ours.
        launch = link.recv()
        server = launch and Server.launched(launch)
    except InputError as error:
        while True:
            link.recv()
            link.send(error)
    import_frozen(GRADE.partition(":")[0])
    _serve(link, folder, server)


def _serve(link: Connection, folder: Path, server: Server | None) -> NoReturn:
    from kerneljudge.core.devices import dedicate_process  # it imports PyTorch

    tempfile.tempdir = str(folder)  # which its pool removes, however this process ends
    clock = watch.CallWatch(folder)
    gc.freeze()  # or every full collection would walk all of PyTorch
    while True:
        settings, function, *args = link.recv()
        if settings:
            dedicate_process(settings.device)
        if function == GRADE:
            args.insert(2, server)
        with clock.limiting((settings or Settings()).timeout):
            reply = _try(function, args)
        link.send(reply)


def _try(function: str, args: list[Any]) -> Any:
    try:
        return resolve_name(function)(*args)
    except (InputError, JudgeError) as error:
        return error
    except Exception:  # noqa: BLE001 - ours; the caller raises it, and this process serves on
        return JudgeError(traceback.format_exc())


def _leave(folder: Path) -> NoReturn:
    remove_tree(folder)
    os._exit(0)


def _main(descriptor: int, folder: Path) -> None:
    def end_with_caller() -> None:
        os.read(0, 1)
        _leave(folder)

    threading.Thread(target=end_with_caller, daemon=True).start()
    try:
        _serve_started(Connection(descriptor), folder)
    except (EOFError, ConnectionError):
        _leave(folder)


if __name__ == "__main__":
    _main(int(sys.argv[1]), Path(sys.argv[2]))
