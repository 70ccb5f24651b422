"""What a task holds of its definition, so that it can be judged again without the files."""

import json

import msgspec

from kerneljudge.core.records import Source, Task
from kerneljudge.formats.flashinfer.blobs import Blobs
from kerneljudge.formats.flashinfer.schema import Build, Definition, Workload

DEFINITION, REFERENCE, _WORKLOADS = "definition.json", "reference.py", "workloads.json"


class Spec(msgspec.Struct, omit_defaults=True):
    """A task's `spec`."""

    sol: bool = False  # the dialect
    solution: str = ""
    build: Build | None = None
    blobs_on_disk: dict[str, str] = {}
    constants: dict[str, int] = {}  # those that --shrink or --set changed
    changed_lines: dict[str, str] = {}  # of the reference, by that change
    resized: bool = False
    random: bool = False
    elements: int = 0  # of its largest workload
    notes: list[str] = []
    left_out: dict[str, int] = {}  # how many workloads cannot be judged, by the reason


def as_source(definition: Definition, workloads: list[Workload], blobs: Blobs) -> Source:
    described = msgspec.to_builtins(definition)
    files = {
        REFERENCE: described.pop("reference"),
        DEFINITION: msgspec.json.encode(described).decode(),
        _WORKLOADS: json.dumps(msgspec.to_builtins(workloads)),  # which keeps an infinite scalar
    }
    return Source(REFERENCE, files, blobs.stored)


def from_task(task: Task) -> tuple[Definition, list[Workload], Blobs, Spec]:
    assert task.problem is not None
    files, spec = task.problem.files, msgspec.convert(task.spec, Spec)
    described = msgspec.json.decode(files[DEFINITION]) | {"reference": files[REFERENCE]}
    workloads = msgspec.convert(json.loads(files[_WORKLOADS]), list[Workload])
    blobs = Blobs(task.problem.binaries, spec.blobs_on_disk)
    return msgspec.convert(described, Definition), workloads, blobs, spec
