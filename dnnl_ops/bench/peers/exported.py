"""Whole models in ONNX Runtime and OpenVINO: exported for one shape, and run in place on torch's threads."""

import io
import os
import sys
import warnings
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.timing import Contestant

PACKAGES = ("onnxruntime", "openvino")


@lru_cache(1)  # Both runtimes get the same graph.
def _export(module: nn.Module, input: Tensor) -> tuple[bytes, torch.Size]:
    file: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The newer exporter needs onnxscript, and is no quicker to run.
        torch.onnx.export(
            module, (input,), file, input_names=["input"], output_names=["output"], dynamo=False
        )
        return file.getvalue(), module(input).shape


def _prepare(package: str, module: nn.Module, input: Tensor) -> tuple[bytes, Tensor]:
    if not (find_spec(package) and find_spec("onnx")):
        raise CannotRun("not installed (the `peers` extra)")
    model, shape = _export(module, input)
    return model, torch.zeros(shape)


def _fastest(candidates: list[Contestant]) -> Contestant:
    return min(candidates, key=lambda candidate: min(candidate.sample(2, warm_up=1) for _ in range(2)))


def onnx_runtime(module: nn.Module, input: Tensor) -> Contestant:
    model, output = _prepare("onnxruntime", module, input)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read at import.
    import onnxruntime as ort

    ort.disable_telemetry_events()

    def prepare(level: object) -> Contestant:
        options = ort.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.graph_optimization_level = level
        options.log_severity_level = 4  # Errors arrive as exceptions.
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        binding, array = session.io_binding(), output.numpy()
        binding.bind_cpu_input("input", input.numpy())
        binding.bind_output("output", "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        step = partial(session.run_with_iobinding, binding)
        return Contestant(step, own_threads=True, finish=lambda _: output)

    # The highest level moves convolutions into a blocked layout, which most networks gain by.
    levels = ort.GraphOptimizationLevel
    return _fastest([prepare(level) for level in (levels.ORT_ENABLE_ALL, levels.ORT_ENABLE_EXTENDED)])


def openvino(module: nn.Module, input: Tensor) -> Contestant:
    model, output = _prepare("openvino", module, input)
    # Importing OpenVINO reports to its makers through this package, and takes a stub if that is missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    core = ov.Core()

    def prepare(is_pinned: bool) -> Contestant:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_HYPER_THREADING": True,  # Else it runs fewer threads than asked where cores have two.
            "ENABLE_CPU_PINNING": is_pinned,
        }
        request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
        request.set_input_tensor(ov.Tensor(input.numpy(), shared_memory=True))
        request.set_output_tensor(ov.Tensor(output.numpy(), shared_memory=True))
        step = partial(request.infer, share_outputs=True)
        return Contestant(step, own_threads=True, finish=lambda _: output)

    return _fastest([prepare(True), prepare(False)])
