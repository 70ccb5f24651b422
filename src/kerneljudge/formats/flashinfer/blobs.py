"""Inputs kept in safetensors files. Small files travel with their task; large ones stay put."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from kerneljudge.errors import InputError, suggestion
from kerneljudge.formats.flashinfer.axes import resolved, shape_of
from kerneljudge.formats.flashinfer.schema import DTYPES, Definition, Input, Workload

MOST_STORED_BYTES = 16 << 20
_LFS_POINTER = b"version https://git-lfs"


@dataclass
class Blobs:
    """Both go by the path that a workload gives."""

    stored: dict[str, bytes] = field(default_factory=dict)
    on_disk: dict[str, str] = field(default_factory=dict)

    def load(self, given: Input) -> Tensor:
        import safetensors.torch

        assert given.path is not None and given.tensor_key is not None
        if given.path in self.stored:
            return safetensors.torch.load(self.stored[given.path])[given.tensor_key]
        file = Path(self.on_disk[given.path])
        if not file.is_file():
            raise InputError(f"{file}: no such file. It was too large to store with the run.")
        return _read(file, given.tensor_key)


def blob_inputs(workload: Workload) -> dict[str, Input]:
    return {name: given for name, given in workload.inputs.items() if given.type == "safetensors"}


def locate(given: Input, near: Path) -> Path | None:
    """Find a blob from the definition's folder or one above. A Git LFS pointer is no blob."""
    for folder in near.absolute().parents:
        file = folder / (given.path or "")
        if file.is_file():
            with file.open("rb") as stream:
                return None if stream.read(len(_LFS_POINTER)) == _LFS_POINTER else file
    return None


def gather_blobs(definition: Definition, workloads: Iterable[Workload], near: Path) -> Blobs:
    blobs, room = Blobs(), MOST_STORED_BYTES
    for workload in workloads:
        sizes = resolved(definition, workload.axes)
        for name, given in blob_inputs(workload).items():
            file, path, operand = locate(given, near), given.path or "", definition.inputs[name]
            assert file is not None, "a workload whose blob is missing has been left out"
            tensor = _read(file, given.tensor_key or "")
            due = shape_of(operand, sizes)
            if list(tensor.shape) != due or tensor.dtype != DTYPES[operand.dtype]:
                raise InputError(
                    f"{file}: {given.tensor_key}: it is {list(tensor.shape)} of {tensor.dtype}, "
                    f"where inputs.{name} is {due} of {operand.dtype}."
                )
            if path not in blobs.stored and file.stat().st_size <= room:
                blobs.stored[path] = file.read_bytes()
                room -= len(blobs.stored[path])
            elif path not in blobs.stored:
                blobs.on_disk[path] = str(file)
    return blobs


def _read(file: Path, key: str) -> Tensor:
    import safetensors

    try:
        with safetensors.safe_open(file, "pt") as opened:
            if key not in (keys := opened.keys()):
                raise InputError(f"{file}: it has no tensor_key '{key}'.{suggestion(key, keys)}")
            tensor: Tensor = opened.get_tensor(key)
            return tensor
    except safetensors.SafetensorError as error:
        raise InputError(f"{file}: not a safetensors file: {error}.") from None
