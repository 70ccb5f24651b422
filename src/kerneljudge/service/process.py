"""A warm judge's process: it answers its pool's requests, one at a time, until it is ended."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from kerneljudge.core.records import Provenance
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.process.server import Server
from kerneljudge.store.provenance import gather

Services = dict[str, Callable[..., Any]]


def _start(sandbox: bool, hidden: list[Path]) -> Services:
    try:
        # First, so that its import of PyTorch runs beside ours.
        server = Server.start(sandbox=sandbox, hidden=hidden)
    except InputError as error:
        raise InputError(
            f"{error} To run generated code with all your rights, pass --no-sandbox "
            "(in Python, sandbox=False)."
        ) from None
    from kerneljudge.judge.grading import grade
    from kerneljudge.service.statements import assign

    return {
        "assign": assign,
        "grade": partial(grade, server=server),
        "provenance": _provenance,
    }


def _provenance(settings: Settings) -> Provenance:
    import torch

    on_gpu = settings.device != "cpu"
    facts = {"device": torch.cuda.get_device_name(settings.device)} if on_gpu else {}
    return gather(Path(), **facts)


def _serve(link: Connection) -> None:
    start = link.recv()
    services: Services | InputError
    try:
        services = _start(*start)
    except InputError as error:
        services = error
    while True:
        name, *args = link.recv()
        link.send(services if isinstance(services, InputError) else _try(services[name], args))


def _try(service: Callable[..., Any], args: list[Any]) -> Any:
    try:
        return service(*args)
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
        _serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)
