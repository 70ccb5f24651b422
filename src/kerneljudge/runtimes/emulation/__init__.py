"""Running code that was written for a GPU on a CPU."""

from kerneljudge.runtimes.emulation.cuda import cuda_means_cpu
from kerneljudge.runtimes.emulation.detection import is_emulated
from kerneljudge.runtimes.emulation.emulator import Emulator

__all__ = ["Emulator", "cuda_means_cpu", "is_emulated"]
