"""A workload as an ONNX model."""

from typing import Any, NamedTuple

import numpy as np
import torch

from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.workloads import Workload

OPSET, GRIDS_OPSET, IR_VERSION = 19, 20, 9


def opset(workload: Workload) -> int:
    """The later one only where it is needed, as runtimes implement less of it."""
    needed = workload.kind == "affine_grid" or (workload.kind == "grid_sample" and workload.rank == 3)
    return GRIDS_OPSET if needed else OPSET


def has_uneven_windows(workload: Workload) -> bool:
    return workload.kind.startswith("adaptive") and any(size % parts for size, parts in workload.axes)


def output_names(workload: Workload) -> list[str]:
    return ["values", "indices"] if workload.kwargs.get("return_indices") else ["values"]


class Node(NamedTuple):
    operator: str
    attributes: dict[str, Any]
    constants: tuple[np.ndarray | None, ...] = ()
    """Its inputs after the first, with None for one that is left out."""


def serialise(workload: Workload, order: list[int]) -> bytes:
    """The model, for an input and outputs whose axes lie in memory in `order`."""
    from onnx import TensorProto, helper, numpy_helper

    def describe(name: str, shape: tuple[int, ...]) -> Any:
        dtype = TensorProto.INT64 if name == "indices" else TensorProto.FLOAT
        return helper.make_tensor_value_info(
            name, dtype, [shape[axis] for axis in order] if suffix else shape
        )

    operator, attributes, arrays = _NODES.get(workload.kind, _pool)(workload)
    names = ["" if array is None else f"constant{number}" for number, array in enumerate(arrays)]
    named = zip(names, arrays, strict=True)
    constants = [numpy_helper.from_array(array, name) for name, array in named if array is not None]

    outputs = output_names(workload)
    # ONNX works in NCHW only. Transposes tell a runtime about another layout, and it may optimise them away.
    suffix = "" if order == sorted(order) else "_nchw"
    inputs = [f"input{suffix}", *names]
    nodes = [helper.make_node(operator, inputs, [name + suffix for name in outputs], **attributes)]
    if suffix:
        inverse = [order.index(axis) for axis in sorted(order)]
        nodes.insert(0, helper.make_node("Transpose", ["input"], inputs[:1], perm=inverse))
        nodes += [helper.make_node("Transpose", [name + suffix], [name], perm=order) for name in outputs]

    graph = helper.make_graph(
        nodes,
        workload.op,
        [describe("input", workload.shape)],
        [describe(name, workload.output_shape) for name in outputs],
        constants,
    )
    opsets = [helper.make_opsetid("", opset(workload))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString()


def _pad(workload: Workload) -> Node:
    last_axis_first = workload.kwargs["pad"]
    before, after = last_axis_first[-2::-2], last_axis_first[::-2]
    mode = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[workload.kwargs["mode"]]
    return Node("Pad", {"mode": mode}, (np.array([0, 0, *before, 0, 0, *after]),))


def _convolution(workload: Workload) -> Node:
    before, after = workload.padding
    attributes = {
        "strides": workload.stride,
        "pads": before + after,
        "dilations": workload.per_axis("dilation", 1),
        "group": workload.kwargs.get("groups", 1),
    }
    operands = workload.operands(torch.float32)
    return Node(
        "Conv", attributes, tuple(operands[key].numpy() for key in ("weight", "bias") if key in operands)
    )


def _resize(workload: Workload) -> Node:
    kwargs, mode = workload.kwargs, workload.kwargs.get("mode", "nearest")
    if mode == "area":
        raise CannotRun("ONNX has no area interpolation")
    attributes: dict[str, Any]
    if mode.startswith("nearest"):
        coordinates = "asymmetric" if mode == "nearest" else "half_pixel"
        attributes = {
            "mode": "nearest",
            "nearest_mode": "floor" if mode == "nearest" else "round_prefer_ceil",
        }
    else:
        coordinates = "align_corners" if kwargs.get("align_corners") else "half_pixel"
        attributes = {"mode": "cubic" if mode == "bicubic" else "linear"}
    if kwargs.get("antialias"):  # Torch then follows Pillow.
        attributes |= {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
    attributes["coordinate_transformation_mode"] = coordinates
    if kwargs.get("scale_factor") and not kwargs.get("recompute_scale_factor"):
        scales = np.array([1, 1, *workload.per_axis("scale_factor")], np.float32)
        return Node("Resize", attributes, (None, scales))
    return Node("Resize", attributes, (None, None, np.array(workload.output_shape)))


def _grid_sample(workload: Workload) -> Node:
    kwargs, mode = workload.kwargs, workload.kwargs.get("mode", "bilinear")
    attributes = {
        "mode": mode if opset(workload) < GRIDS_OPSET else mode.removeprefix("bi"),
        "padding_mode": kwargs.get("padding_mode", "zeros"),
        "align_corners": int(bool(kwargs.get("align_corners"))),
    }
    return Node("GridSample", attributes, (workload.operands(torch.float32)["grid"].numpy(),))


def _affine_grid(workload: Workload) -> Node:
    attributes = {"align_corners": int(bool(workload.kwargs.get("align_corners")))}
    return Node("AffineGrid", attributes, (np.array(workload.kwargs["size"]),))


def _pool(workload: Workload) -> Node:
    """The cheapest operator that computes it."""
    kwargs = workload.kwargs
    operator = "MaxPool" if "max" in workload.kind else "AveragePool"
    if workload.kind.startswith("adaptive"):
        if has_uneven_windows(workload):
            raise CannotRun("ONNX has no uneven adaptive windows")
        kernel = [size // parts for size, parts in workload.axes]
        if not kwargs.get("return_indices"):
            if all(parts == 1 for _, parts in workload.axes):
                return Node(f"Global{operator}", {})
            if set(kernel) == {1}:
                return Node("Identity", {})
        return Node(operator, {"kernel_shape": kernel, "strides": kernel})

    if kwargs.get("divisor_override"):
        raise CannotRun("ONNX has no divisor_override")
    attributes = {
        "kernel_shape": workload.kernel,
        "strides": workload.stride,
        "pads": workload.per_axis("padding") * 2,
        "ceil_mode": int(kwargs.get("ceil_mode", False)),
    }
    if operator == "AveragePool":
        attributes["count_include_pad"] = int(kwargs.get("count_include_pad", True))
    elif set(dilation := workload.per_axis("dilation", 1)) != {1}:
        attributes["dilations"] = dilation
    return Node(operator, attributes)


_NODES = {
    "pad": _pad,
    "conv": _convolution,
    "interpolate": _resize,
    "grid_sample": _grid_sample,
    "affine_grid": _affine_grid,
}
