"""The built-in models. Each file here is a problem in KernelBench's format."""

from pathlib import Path

from kerneljudge.core.records import Source

_NAMES = ("transformer", "convolutional", "recurrent")


def model_sources() -> dict[str, Source]:
    files = {name: Path(__file__).with_name(f"{name}.py") for name in _NAMES}
    return {
        f"models/{name}": Source(file.name, {file.name: file.read_text(encoding="utf-8")})
        for name, file in files.items()
    }
