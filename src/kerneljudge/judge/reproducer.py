"""A failure as one script, which holds the task and the case and has the judge run them again."""

import base64
import pprint
import sys
import textwrap
import zlib
from dataclasses import replace
from pathlib import Path

import msgspec

from kerneljudge.core.case import Case
from kerneljudge.core.devices import dedicate_process
from kerneljudge.core.problem import Replay
from kerneljudge.core.python_files import needed_files
from kerneljudge.core.records import Source, Task
from kerneljudge.core.registry import open_problem
from kerneljudge.core.settings import stored_settings
from kerneljudge.core.sources import gather_source
from kerneljudge.judge.runs.explain import Replays, Stored
from kerneljudge.process import wire
from kerneljudge.process.server import Launch, Server, is_trusted
from kerneljudge.store.runs import to_json

SIGNATURE = "Reproduces one failure"
_SCRIPT = '''"""{signature}. It fails while the fault is there, and needs kerneljudge.

    python THIS_FILE            runs the candidate as it was judged
    python THIS_FILE FOLDER     runs the one in that folder, to try a fix
"""

from kerneljudge.judge.reproducer import reproduce

FAILURE = {failure!r}
FILES = {files}
# The problem, the run's settings and the failing inputs, compressed.
TRIAL = """
{trial}
"""

print("Recorded failure:", FAILURE, flush=True)
reproduce(FILES, TRIAL)
print("The fault no longer shows on this case.")
'''


def reproducer(stored: Stored, replay: Replay) -> str:
    """Every value from a user or a kernel enters through `repr` or base 64, so it stays data."""
    problem, case = open_problem(stored.task, stored.settings), replay.case
    assert replay.failure is not None
    if own := problem.reproducer(replay):
        return own
    parts = to_json(stored.task), to_json(stored.settings), wire.dumps(vars(case))
    trial = base64.b64encode(zlib.compress(msgspec.msgpack.encode(parts))).decode()
    source = problem.kernel.source
    return _SCRIPT.format(
        signature=SIGNATURE,
        failure=f"{stored.record.name} on {case.call}: {replay.failure.message}",
        files=pprint.pformat(source.files if source else {}, width=100),
        trial="\n".join(textwrap.wrap(trial, 100)),
    )


def reproduce(files: dict[str, str], trial: str) -> None:
    """What those scripts call. Raises AssertionError while the fault is there."""
    stored_task, stored, packed = msgspec.msgpack.decode(zlib.decompress(base64.b64decode(trial)))
    task = msgspec.json.decode(stored_task, type=Task)
    settings = stored_settings(msgspec.json.decode(stored))
    if task.kernel and task.kernel.source:
        source = replace(task.kernel.source, files=files)
        if sys.argv[1:]:
            source = _read_again(source, Path(sys.argv[1]))
        task = replace(task, kernel=replace(task.kernel, source=source))
    dedicate_process(settings.device)
    problem = open_problem(task, settings)
    case = Case(**wire.loads(packed, settings.device, trusted=True))
    launch = Launch.of(settings, trusted=is_trusted(task))
    with Server.launched(launch) as server, Replays(problem, server) as replays:
        replay = replays.run(case)
    assert replay is not None, "The reference no longer accepts this case."
    if failure := replay.failure:
        details = f"\n{replay.traceback}" if replay.traceback else ""
        raise AssertionError(f"Does not conform: {failure.finding}{details}")


def _read_again(source: Source, folder: Path) -> Source:
    """Its files as they now are in `folder`, with any that have joined them."""
    files = needed_files(folder, [folder / n for n in source.files if (folder / n).is_file()])
    return gather_source(folder, folder / source.entry if source.entry else None, files)
