"""Single calls in ONNX Runtime and OpenVINO."""

import math
from typing import Any

import torch

from dnnl_ops.bench.case import FORWARD, NCHW, Case, Tensors
from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.peers import onnx_graph, runtimes
from dnnl_ops.measure.timing import Contestant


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

    def result(self, _: object) -> tuple[torch.Tensor, ...]:
        values, *indices = self._outputs.values()
        # ONNX counts indices through the whole tensor, and torch through one plane.
        plane = math.prod(self._workload.shape[2:])
        return values, *(index % plane for index in indices)


def prepare(runtime: str, case: Case, tensors: Tensors) -> Contestant:
    runtimes.require(runtime)
    buffers = Buffers(case, tensors)
    if runtime == "openvino" and onnx_graph.has_uneven_windows(case.workload):
        model = _adaptive_openvino_model(case, buffers)
    else:
        model = onnx_graph.serialise(case.workload, buffers.order)
    return runtimes.RUNTIMES[runtime]([model], {"input": buffers.input}, buffers.outputs, buffers.result)


def _adaptive_openvino_model(case: Case, buffers: Buffers) -> Any:
    """OpenVINO has adaptive pooling of its own, which ONNX cannot name."""
    import openvino as ov
    import openvino.opset8 as ops

    workload, order = case.workload, buffers.order
    input = ops.parameter(buffers.input.shape, ov.Type.f32, name="input")
    nchw = ops.transpose(input, ops.constant([order.index(axis) for axis in sorted(order)]))
    size = ops.constant([parts for _, parts in workload.axes])
    if "max" in workload.kind:
        values, indices = ops.adaptive_max_pool(nchw, size, "i32").outputs()  # It has no 64-bit kernel.
        outputs = [values, ops.convert(indices, "i64")][: len(buffers.outputs)]
    else:
        outputs = [ops.adaptive_avg_pool(nchw, size)]
    return ov.Model([ops.transpose(output, ops.constant(order)) for output in outputs], [input])
