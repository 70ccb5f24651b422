"""The candidate `onnxruntime`, or `onnxruntime:PROVIDER`."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from kerneljudge.core.case import Arguments, Function
from kerneljudge.core.runtime import SecondOpinion, Unsupported
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, missing_extra
from kerneljudge.numerics.calls import family
from kerneljudge.numerics.nested import flatten
from kerneljudge.numerics.tensors import tensors
from kerneljudge.runtimes.foreign import ForeignRuntime
from kerneljudge.runtimes.onnx.exporting import Graph, dense, export
from kerneljudge.torchapi import Operator

EVALUATOR = "reference"  # in place of a provider: ONNX's own evaluator, written in NumPy
_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
_GRAPHS_KEPT = 16
_EVALUATED = SecondOpinion(
    f"onnxruntime:{EVALUATOR}",
    if_right="The runtime is the cause: ONNX's reference evaluator gets the same graph right.",
    if_wrong="The exporter is the likely cause: ONNX's reference evaluator gets the same graph "
    "wrong too.",
)


@dataclass(frozen=True)
class Feed:
    arguments: Arguments
    signature: str  # equal for calls that one session serves
    device: str
    values: list[Any]


class OnnxRuntime(ForeignRuntime[Feed]):
    differentiates = False
    takes_whole = True

    def __init__(self, option: str = "") -> None:
        super().__init__(option)
        self._evaluates = option.lower() == EVALUATOR
        self.second_opinion = None if self._evaluates else _EVALUATED

    def check(self, settings: Settings) -> None:
        if not all(map(find_spec, _PACKAGES)):
            raise missing_extra("The candidate onnxruntime", "onnxruntime")
        if not hasattr(_sessions().ort.OrtValue, "from_dlpack"):  # no extra pins onnxruntime-gpu
            raise InputError("The candidate onnxruntime needs ONNX Runtime 1.26 or later.")
        settings.refuse("backward", why="cannot apply: ONNX Runtime computes no gradients")
        if self._evaluates:
            settings.refuse("device", why="cannot apply: the reference evaluator runs on a CPU")
        elif settings.cluster is None:
            self._provider(settings.device)

    def warm_up(self) -> None:
        """The first export takes seconds, and the later ones a twentieth of one."""
        if all(map(find_spec, _PACKAGES)):
            export(torch.neg, ((torch.ones(1),), {}))

    def build(self, reference: Function, random: bool = False) -> Function:
        _sessions()  # importing it is set-up, and not a call's time
        prepared: dict[str, Any] = {}  # by signature: a graph and its session, or why there is none

        def run(feed: Feed) -> tuple[Graph, list[Any]]:
            if feed.signature not in prepared:
                if len(prepared) >= _GRAPHS_KEPT:
                    del prepared[next(iter(prepared))]
                with self.preparing():
                    prepared[feed.signature] = self._prepare(reference, feed, random)
            if isinstance(ready := prepared[feed.signature], str):
                raise Unsupported(ready)
            graph, session = ready
            return graph, session(feed.values)

        return self.on_tensors(run)

    def convert(self, arguments: Arguments) -> Feed:
        given = tensors(arguments)
        forms = [(path, _form(leaf)) for path, leaf in flatten(arguments)]
        memories = [tensor.untyped_storage().data_ptr() for tensor in given]
        sharing = [memories.index(memory) for memory in memories]
        placed = (leaf for _, leaf in flatten(arguments) if isinstance(leaf, torch.device))
        on_gpu = any(t.is_cuda for t in given) or any(place.type == "cuda" for place in placed)
        feed = Feed(
            arguments=arguments,
            signature=repr((forms, sharing, torch.get_num_threads())),
            device="cuda" if on_gpu else "cpu",
            values=[_sessions().to_value(dense(tensor)) for tensor in given],
        )
        if on_gpu:
            torch.cuda.synchronize()  # the provider has a stream of its own
        return feed

    def finish(self, native: Feed, result: tuple[Graph, list[Any]]) -> Any:
        graph, values = result
        outputs = [_sessions().from_value(value) for value in values]
        return graph.unpack(outputs, tensors(native.arguments))

    def _prepare(self, reference: Function, feed: Feed, random: bool) -> Any:
        if random:
            return "it draws random numbers, which ONNX Runtime cannot draw from PyTorch's seed"
        if isinstance(reference, Operator) and _is_about_memory(reference):
            return "it deals in a tensor's memory, and an ONNX tensor has only values"
        try:
            graph = export(reference, feed.arguments)
            if self._evaluates:
                return graph, _sessions().on_evaluator(graph)
            provider = self._provider(feed.device)
            return graph, _sessions().on_provider(graph, provider, feed.device)
        except Unsupported as why:
            return str(why)

    def _provider(self, device: str) -> str:
        """`cuda` or `CUDAExecutionProvider`, in any case. By default, the device's own."""
        wanted = self.option or device.partition(":")[0]
        available = {_short(name): name for name in _sessions().ort.get_available_providers()}
        if _short(wanted) not in available:
            known = ", ".join([*available, EVALUATOR])
            raise InputError(f"This ONNX Runtime has no provider '{wanted}'. It has {known}.")
        return str(available[_short(wanted)])


@cache
def _sessions() -> Any:
    from kerneljudge.runtimes.onnx import sessions  # it needs the extra

    return sessions


def _is_about_memory(op: Operator) -> bool:
    return "strided" in family(op) or family(op) in ("empty_permuted", "set")


def _short(provider: str) -> str:
    return provider.strip().lower().removesuffix("executionprovider")


def _form(leaf: Any) -> Any:
    return (leaf.shape, leaf.dtype, leaf.device) if isinstance(leaf, Tensor) else leaf
