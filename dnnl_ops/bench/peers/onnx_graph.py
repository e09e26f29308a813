"""A workload as an ONNX model."""

from typing import Any

from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.workloads import Workload

OPSET, IR_VERSION = 19, 9


def has_uneven_windows(workload: Workload) -> bool:
    return workload.family.startswith("adaptive") and any(size % parts for size, parts in workload.axes)


def output_names(workload: Workload) -> list[str]:
    return ["values", "indices"] if workload.kwargs.get("return_indices") else ["values"]


def serialise(workload: Workload, order: list[int]) -> bytes:
    """The model, for an input and outputs whose axes lie in memory in `order`."""
    from onnx import TensorProto, helper

    def describe(name: str, shape: tuple[int, ...]) -> Any:
        dtype = TensorProto.INT64 if name == "indices" else TensorProto.FLOAT
        return helper.make_tensor_value_info(name, dtype, [shape[axis] for axis in order])

    operator, attributes = _operator(workload)
    constants = []
    if operator == "Pad":
        pads = attributes.pop("pads")
        constants.append(helper.make_tensor("pads", TensorProto.INT64, [len(pads)], pads))

    outputs = output_names(workload)
    # ONNX pools in NCHW only. Transposes tell a runtime about another layout, and it may optimise them away.
    suffix = "" if order == sorted(order) else "_nchw"
    inputs = [f"input{suffix}", *(constant.name for constant in constants)]
    nodes = [helper.make_node(operator, inputs, [name + suffix for name in outputs], **attributes)]
    if suffix:
        inverse = [order.index(axis) for axis in sorted(order)]
        nodes.insert(0, helper.make_node("Transpose", ["input"], inputs[:1], perm=inverse))
        nodes += [helper.make_node("Transpose", [name + suffix], [name], perm=order) for name in outputs]

    graph = helper.make_graph(
        nodes,
        "pooling",
        [describe("input", workload.shape)],
        [describe(name, workload.output_shape) for name in outputs],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    return model.SerializeToString()


def _operator(workload: Workload) -> tuple[str, dict[str, Any]]:
    """The cheapest ONNX operator that computes the workload, and its attributes."""
    kwargs = workload.kwargs
    if workload.family == "pad":
        last_axis_first = kwargs["pad"]
        before, after = last_axis_first[-2::-2], last_axis_first[::-2]
        return "Pad", {"mode": "reflect", "pads": [0, 0, *before, 0, 0, *after]}

    operator = "MaxPool" if "max" in workload.family else "AveragePool"
    if workload.family.startswith("adaptive"):
        if has_uneven_windows(workload):
            raise CannotRun("ONNX has no uneven adaptive windows")
        kernel = [size // parts for size, parts in workload.axes]
        if not kwargs.get("return_indices"):
            if all(parts == 1 for _, parts in workload.axes):
                return f"Global{operator}", {}
            if set(kernel) == {1}:
                return "Identity", {}
        return operator, {"kernel_shape": kernel, "strides": kernel}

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
    return operator, attributes
