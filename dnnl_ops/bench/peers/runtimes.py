"""ONNX Runtime and OpenVINO: on torch's thread count, reading the inputs and writing the outputs in place.

Each takes one or more forms of a model, tries them under its likely settings, and enters the fastest.
"""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.measure.timing import Contestant, fastest

Arrays = dict[str, np.ndarray]


def require(package: str, extra: str = "peers") -> None:
    """Call this before importing a peer: it also keeps them from reporting to their makers."""
    for name in (package, "onnx") if package in RUNTIMES else (package,):
        if find_spec(name) is None:
            raise CannotRun(f"{name} not installed (the `{extra}` extra)")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then takes a stub.


def export(
    module: Any, inputs: dict[str, torch.Tensor], outputs: list[str], file: Any, **options: Any
) -> None:
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The newer exporter needs onnxscript, and is no quicker to run.
        options |= {"input_names": list(inputs), "output_names": outputs, "dynamo": False}
        torch.onnx.export(module, tuple(inputs.values()), file, **options)


def onnx_runtime(
    models: Sequence[Any], inputs: Arrays, outputs: Arrays, finish: Callable[..., Any]
) -> Contestant:
    import onnxruntime as ort

    ort.disable_telemetry_events()

    def prepare(model: Any, level: Any) -> Contestant:
        options = ort.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.graph_optimization_level = level
        options.log_severity_level = 4  # Errors arrive as exceptions.
        for name, array in inputs.items():  # Fixed sizes let it fold the arithmetic on shapes.
            for axis, size in enumerate(array.shape):
                options.add_free_dimension_override_by_name(f"{name}_{axis}", size)
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name, array in outputs.items():
            binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        return Contestant(partial(session.run_with_iobinding, binding), own_threads=True, finish=finish)

    # The highest level moves convolutions and pools into a blocked layout, which pays only for some shapes.
    levels = [ort.GraphOptimizationLevel.ORT_ENABLE_ALL, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED]
    has_images = any(array.ndim > 2 for array in inputs.values())
    return fastest([prepare(model, level) for model in models for level in levels[: 1 + has_images]])


def openvino(
    models: Sequence[Any], inputs: Arrays, outputs: Arrays, finish: Callable[..., Any]
) -> Contestant:
    import openvino as ov

    core = ov.Core()

    def prepare(model: Any, is_pinned: bool) -> Contestant:
        model = model if isinstance(model, ov.Model) else core.read_model(model)
        model.reshape({index: list(array.shape) for index, array in enumerate(inputs.values())})
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_HYPER_THREADING": True,  # Else it runs fewer threads than asked where cores have two.
            "ENABLE_CPU_PINNING": is_pinned,
        }
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        for arrays, bind in ((inputs, request.set_input_tensor), (outputs, request.set_output_tensor)):
            for index, array in enumerate(arrays.values()):
                bind(index, ov.Tensor(array, shared_memory=True))
        return Contestant(partial(request.infer, share_outputs=True), own_threads=True, finish=finish)

    return fastest([prepare(model, is_pinned) for model in models for is_pinned in (True, False)])


RUNTIMES = {"onnxruntime": onnx_runtime, "openvino": openvino}
