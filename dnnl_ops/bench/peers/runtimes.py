"""ONNX Runtime and OpenVINO: on torch's thread count, reading the input and writing the outputs in place."""

import math
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from dnnl_ops.bench.case import FORWARD, NCHW, Case, Tensors
from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.peers import onnx_graph
from dnnl_ops.bench.timing import Contestant


class Buffers:
    """A case's input and outputs as dense arrays, with their axes in memory's order."""

    def __init__(self, case: Case, tensors: Tensors) -> None:
        self._workload = workload = case.workload
        if case.direction != FORWARD:
            raise CannotRun("has no backward")
        if case.dtype != torch.float32 or workload.quantized:
            raise CannotRun("timed in float32 only")
        if not workload.batched and workload.kind != "affine_grid":
            raise CannotRun("needs a batch axis")
        spatial = range(2, len(workload.output_shape))
        self.order = [0, 1, *spatial] if case.layout == NCHW else [0, *spatial, 1]
        self._outputs = {
            name: torch.empty_permuted(workload.output_shape, self.order, dtype=dtype).zero_()
            for name, dtype in zip(onnx_graph.output_names(workload), (case.dtype, torch.int64), strict=False)
        }
        self.input = (tensors.input if case.layout == NCHW else tensors.input.permute(self.order)).numpy()
        self.outputs = {name: output.permute(self.order).numpy() for name, output in self._outputs.items()}

    def contestant(self, step: Callable[[], Any]) -> Contestant:
        return Contestant(step, own_threads=True, finish=lambda _: self._result())

    def _result(self) -> tuple[torch.Tensor, ...]:
        values, *indices = self._outputs.values()
        # ONNX counts indices through the whole tensor, and torch through one plane.
        plane = math.prod(self._workload.shape[2:])
        return values, *(index % plane for index in indices)


def onnx_runtime(case: Case, tensors: Tensors) -> Contestant:
    buffers = Buffers(case, tensors)
    model = onnx_graph.serialise(case.workload, buffers.order)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read at import.
    import onnxruntime as ort

    ort.disable_telemetry_events()

    def prepare(level: Any) -> Contestant:
        options = ort.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.graph_optimization_level = level
        options.log_severity_level = 4  # Errors arrive as exceptions.
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        binding = session.io_binding()
        binding.bind_cpu_input("input", buffers.input)
        for name, array in buffers.outputs.items():
            binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        return buffers.contestant(partial(session.run_with_iobinding, binding))

    # The highest level moves pooling into a blocked layout, which pays only for some shapes.
    levels = ort.GraphOptimizationLevel
    candidates = [prepare(level) for level in (levels.ORT_ENABLE_ALL, levels.ORT_ENABLE_EXTENDED)]
    return min(candidates, key=lambda candidate: min(candidate.sample(3, warm_up=2) for _ in range(2)))


def openvino(case: Case, tensors: Tensors) -> Contestant:
    buffers = Buffers(case, tensors)
    # Importing OpenVINO reports to its makers through this package, and takes a stub if that is missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    core = ov.Core()
    if onnx_graph.has_uneven_windows(case.workload):
        model = _adaptive_openvino_model(case, buffers)
    else:
        model = core.read_model(onnx_graph.serialise(case.workload, buffers.order))
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        # Without this, it runs fewer threads than asked where cores have two.
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    request.set_input_tensor(ov.Tensor(buffers.input, shared_memory=True))
    for index, array in enumerate(buffers.outputs.values()):
        request.set_output_tensor(index, ov.Tensor(array, shared_memory=True))
    return buffers.contestant(partial(request.infer, share_outputs=True))


def _adaptive_openvino_model(case: Case, buffers: Buffers) -> Any:
    """OpenVINO has adaptive pooling of its own, which ONNX cannot name."""
    import openvino as ov
    import openvino.opset8 as ops

    workload, order = case.workload, buffers.order
    input = ops.parameter(buffers.input.shape, ov.Type.f32)
    nchw = ops.transpose(input, ops.constant([order.index(axis) for axis in sorted(order)]))
    size = ops.constant([parts for _, parts in workload.axes])
    if "max" in workload.kind:
        values, indices = ops.adaptive_max_pool(nchw, size, "i32").outputs()  # It has no 64-bit kernel.
        outputs = [values, ops.convert(indices, "i64")][: len(buffers.outputs)]
    else:
        outputs = [ops.adaptive_avg_pool(nchw, size)]
    return ov.Model([ops.transpose(output, ops.constant(order)) for output in outputs], [input])
