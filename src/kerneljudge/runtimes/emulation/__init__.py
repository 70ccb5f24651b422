"""Running code that was written for a GPU on a CPU."""

from kerneljudge.runtimes.emulation.cuda import cuda_means_cpu
from kerneljudge.runtimes.emulation.detection import is_emulated
from kerneljudge.runtimes.emulation.emulator import Emulator
from kerneljudge.runtimes.runs import Endless, KernelFault, NeedsGpu, Refusal, Run, TooLarge

__all__ = [
    "Emulator",
    "Endless",
    "KernelFault",
    "NeedsGpu",
    "Refusal",
    "Run",
    "TooLarge",
    "cuda_means_cpu",
    "is_emulated",
]
