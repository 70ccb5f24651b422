"""A kernel that is yet to be written: how to ask for it, and how text becomes its task."""

from dataclasses import dataclass, replace

from kerneljudge.api.judge.languages import Language
from kerneljudge.core.python_files import bound_names, parsed
from kerneljudge.core.records import Kernel, Source, Task
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError
from kerneljudge.process.reads import Stamps

MAX_SOURCE_CHARACTERS = 1 << 20
_OWN_WORK = (
    "Your own {} code must compute the result, or a step of it, on every input that is not empty. "
    "A fallback to PyTorch is a foul. "
)


@dataclass(frozen=True)
class Assignment:
    task: Task  # without a kernel
    statement: str  # what to write, and the rules
    defines: str
    folder: str  # its name in a kernel folder
    depends_on: str = ""  # a digest of what its problem imports or reads from elsewhere
    device: str = Settings.device
    target: str = Settings.target  # the GPU that emulated code is compiled for

    def prompt(self, language: Language) -> str:
        rule = _OWN_WORK.format(language.title) if language.required else ""
        machine = "a GPU (CUDA)"
        if self.device == "cpu":
            machine = f"a GPU ({self.target})" if language.for_gpu else "a CPU"
        return (
            f"{self.statement}\n\nWrite it for {machine}. {rule}{language.guide}\n\n"
            f"Reply with one complete Python file that defines `{self.defines}`, with its imports, "
            "in a fenced code block. Only the last code block of your reply is judged."
        )

    def file_name(self, attempt: int) -> str:
        return f"{self.folder}/{self.folder}_implementation_v{attempt}.py"

    def submission(self, text: str, language: Language) -> Task:
        if len(text) > MAX_SOURCE_CHARACTERS:
            fault = f"it is longer than {MAX_SOURCE_CHARACTERS:,} characters"
            return replace(self.task, kernel=Kernel(fault=fault))
        text = self._under_its_name(text.removeprefix("\ufeff").encode(errors="replace").decode())
        source = Source("kernel.py", {"kernel.py": text})
        kernel = Kernel(source=source, defines=self.defines, language=language.required)
        return replace(self.task, kernel=kernel)

    def _under_its_name(self, text: str) -> str:
        """Let `relu_kernel_impl` answer for `relu__default_kernel_impl`, as in a bare folder."""
        tree = parsed(text)
        found = set(bound_names(tree)) if tree else set()
        bare = f"{self.folder.rpartition('__')[0]}_kernel_impl"
        if self.defines in found or bare not in found:
            return text
        return f"{text.rstrip()}\n\n\n{self.defines} = {bare}\n"


@dataclass(frozen=True)
class Assigned:
    """A judge's answer about a scope."""

    assignments: list[Assignment]
    refusal: InputError | None
    read: Stamps  # of all that planning read
    held: Stamps  # of what stays loaded in that judge, so that only a new process sees an edit
