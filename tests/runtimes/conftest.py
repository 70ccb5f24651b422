import pytest

from kerneljudge.runtimes.emulation import Emulator


@pytest.fixture
def launch():
    """Launches a kernel under emulation. Its tensor arguments count as the call's inputs."""

    def launch(kernel, grid, *args, **kwargs):
        emulator = Emulator()
        emulator.wrap(lambda *args: kernel[grid](*args, **kwargs))(*args)
        return emulator.last

    return launch
