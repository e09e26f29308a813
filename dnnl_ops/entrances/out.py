"""The out= forms: the checks and the resizing that torch gives its own."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.geometry import Geometry
from dnnl_ops.problem.op import Args, Op, Request
from dnnl_ops.routing import execute
from dnnl_ops.routing.cache import route_for
from dnnl_ops.routing.execute import Stock
from dnnl_ops.routing.guard import to_stock
from dnnl_ops.torch_private.eager import obstacle


def _span(tensor: Tensor, shape: Sequence[int], strides: Sequence[int]) -> range:
    count = (
        0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    )
    return range(tensor.storage_offset(), tensor.storage_offset() + count)


def _overlaps(input: Tensor, out: Tensor, shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether `out`, laid out so, would share an element with the input."""
    if out.untyped_storage() is not input.untyped_storage():
        return False
    read, written = _span(input, input.shape, input.stride()), _span(out, shape, strides)
    if not range(max(read.start, written.start), min(read.stop, written.stop)):
        return False
    # The two interleave, or they collide: mark the elements of one, and look for marks under the other.
    marks = torch.zeros(max(read.stop, written.stop), dtype=torch.bool, device="cpu")
    marks.as_strided(input.shape, input.stride(), read.start).fill_(True)
    return bool(marks.as_strided(shape, strides, written.start).any())


def prepare(out: Tensor, dtype: torch.dtype, input: Tensor, checked: Geometry) -> None:
    """Refuse an `out` that cannot take the result, and resize one that has another shape."""
    name, shape = checked.op.name, checked.output_shape
    if out.dtype != dtype:
        raise RuntimeError(f"{name}: Expected out tensor to have dtype {dtype}, but got {out.dtype} instead")
    if not {out.device.type, input.device.type} <= {"cpu", "dpcpp"} and out.device != input.device:
        raise RuntimeError(f"{name}: out is on {out.device}, but the input is on {input.device}")
    if torch.is_grad_enabled() and (input.requires_grad or out.requires_grad):
        raise RuntimeError(
            f"{name}: functions with out=... arguments don't support automatic differentiation"
        )
    strides = out.stride() if out.shape == shape else checked.output_strides
    if any(size > 1 and stride == 0 for size, stride in zip(shape, strides, strict=True)):
        raise RuntimeError(f"{name}: out overlaps itself: several elements refer to a single memory location")
    if _overlaps(input, out, shape, strides):
        raise RuntimeError(f"{name}: out overlaps the input: elements refer to a single memory location")
    if out.shape != shape:
        if out.numel():
            warnings.warn(
                f"An output with one or more elements was resized since it had shape {list(out.shape)}, "
                f"and {name} gives {list(shape)}. Resize it to zero elements to reuse it.",
                stacklevel=2,
            )
        out.resize_(shape).as_strided_(shape, strides)


def write_into(op: Op, input: Tensor, args: Args, out: Tensor, indices: Tensor | None = None) -> None:
    """Write an op's result into `out`, and its indices into `indices` if that is given."""
    indexed = indices is not None
    stock = op.stock_forward, (input, (), args, indexed)
    try:
        geometry = op.check(input, (), args, indexed)
    except InvalidCall as error:
        to_stock(*stock)  # for stock's own error
        raise RuntimeError(f"{op.name}: {error}") from None
    prepare(out, input.dtype, input, geometry)
    if indices is not None:
        prepare(indices, torch.int64, input, geometry)

    if reason := obstacle(input):
        result = execute.refuse(op, "forward", input, reason, stock)
    else:
        route = route_for(op, input, (), args, indexed, False)
        direct = not obstacle(out) and not route.final_strides and out.stride() == route.output_strides
        direct = direct and (torch.is_inference_mode_enabled() or not out.is_inference())
        result = execute.forward(route, input, (), stock, out if direct else None)
    if indices is not None:
        result, found = result
        indices.copy_(found)
    if result is out:
        torch.autograd.graph.increment_version(out)
    else:
        out.copy_(result)


def serve(request: Request, stock: Stock) -> Tensor:
    """An out= call at the eager entrance, which serves plain tensors and valid arguments only."""
    (op, input, _, args, _), out = request, stock[2]["out"]
    if not (reason := obstacle(input) or obstacle(out)):
        try:
            route_for(op, input, (), args, False, False)
        except InvalidCall as error:
            reason = str(error)
        else:
            write_into(op, input, args, out)
            return out
    return execute.refuse(op, "forward", input, reason, stock)
