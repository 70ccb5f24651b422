"""Running an exported graph: on an execution provider, or on ONNX's reference evaluator."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
from torch import Tensor

from kerneljudge.core.runtime import Unsupported
from kerneljudge.numerics.arrays import to_tensor
from kerneljudge.numerics.formats import raise_machine_fault
from kerneljudge.runtimes.arrays import NUMPY, as_array
from kerneljudge.runtimes.onnx.exporting import Graph, first_line

Run = Callable[[list[Any]], list[Any]]  # from OrtValues to OrtValues
_FATAL_ONLY = 4
_PROTOBUF_BYTES = 1 << 30  # a message holds 2 GiB at most


def to_value(tensor: Tensor) -> Any:
    """A dense tensor as an OrtValue on the same memory."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    try:
        return ort.OrtValue.from_dlpack(tensor)
    except RuntimeError as error:
        raise Unsupported(f"ONNX Runtime takes no {tensor.dtype}") from error


def from_value(value: Any) -> Tensor:
    """A copy, since the session reuses its memory."""
    if value.data_type() == "tensor(bool)" and value.device_name() == "cpu":
        return to_tensor(value.numpy())  # DLPack would call it uint8
    tensor = torch.from_dlpack(value).clone()
    return tensor.bool() if value.data_type() == "tensor(bool)" else tensor


def on_provider(graph: Graph, provider: str, device: str) -> Run:
    session = _session(graph, provider)
    inputs = [value.name for value in graph.program.model.graph.inputs]
    outputs = [value.name for value in graph.program.model.graph.outputs]
    place = ("cpu", 0) if device == "cpu" else ("cuda", torch.cuda.current_device())

    def run(values: list[Any]) -> list[Any]:
        binding = session.io_binding()
        for name, value in zip(inputs, values, strict=True):
            binding.bind_ortvalue_input(name, value)
        for name in outputs:
            binding.bind_output(name, *place)
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return list(binding.get_outputs())

    return run


def on_evaluator(graph: Graph) -> Run:
    from onnx.reference import ReferenceEvaluator

    inputs = [value.name for value in graph.program.model.graph.inputs]

    def run(values: list[Any]) -> list[Any]:
        arrays = (as_array(from_value(value).cpu(), NUMPY) for value in values)
        feeds = dict(zip(inputs, arrays, strict=True))
        try:
            with np.errstate(all="ignore"):
                outputs = ReferenceEvaluator(graph.program.model_proto).run(None, feeds)
        except NotImplementedError as error:
            raise Unsupported(f"the reference evaluator lacks it: {first_line(error)}") from error
        return [to_value(to_tensor(np.asarray(output))) for output in outputs]

    return run


def _provider_options(provider: str) -> dict[str, int]:
    """By its own defaults, CUDA's provider takes the first GPU and cuts products to TF32."""
    if provider != "CUDAExecutionProvider":
        return {}
    lowered = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return {"device_id": torch.cuda.current_device(), "use_tf32": int(lowered)}


def _session(graph: Graph, provider: str) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin through the baseline's next call.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    weights = graph.program.model.graph.initializers.values()
    with tempfile.TemporaryDirectory() as folder:
        if sum(weight.const_value.nbytes for weight in weights) > _PROTOBUF_BYTES:
            model = Path(folder, "model.onnx")
            graph.program.save(model, external_data=True)
        else:
            model = graph.program.model_proto.SerializeToString()
        try:
            chosen = [(provider, _provider_options(provider))]
            session = ort.InferenceSession(model, options, chosen, enable_fallback=False)
        except Exception as error:
            raise_machine_fault(error)
            raise Unsupported(_why_not_loaded(error, provider)) from error
    if provider not in session.get_providers():
        raise Unsupported(f"{provider} did not start on this machine")
    return session


def _why_not_loaded(error: Exception, provider: str) -> str:
    if found := re.search(r"Could not find an implementation for (\w+)", str(error)):
        return f"{provider} has no {found[1]} for these types"
    why = Exception(
        re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h):\d+ ", "", str(error))
    )
    return f"ONNX Runtime rejects the exported graph: {first_line(why)}"
