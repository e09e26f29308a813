"""The Python side of kernels/convolution/convolution.h. Operands: source, target, residual or None."""

import ctypes
from array import array
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dnnl_ops.native import steps

CONVOLUTION = "dnnl_ops_plan_convolution"
BLOCK = "dnnl_ops_plan_block"  # Its problem is three Convolutions, of which the first or last may be ABSENT.
EPILOGUE = "dnnl_ops_plan_epilogue"
TRANSPOSED = "dnnl_ops_plan_transposed_convolution"
SLACK = 64  # Steps read whole vectors, and so up to this many elements past the end of a constant.

Allocate = Callable[[int], Tensor]  # so many float32 zeros, on a cache line's boundary


class Axis(NamedTuple):
    """`padding` comes before the first element. That after the last follows from `output`."""

    input: int = 1
    output: int = 1
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1


class Weights(NamedTuple):
    """From `pack` or `pack_transposed`. They serve every shape, on the instruction set that packed them."""

    groups: int
    inputs: int  # in one group
    outputs: int
    data: Tensor
    profile: Tensor | None = None  # if they allow Winograd's method
    mixing: int = 0


class Epilogue(NamedTuple):
    """activation(sum * scale + shift + residual). Both vectors need SLACK."""

    scale: Tensor
    shift: Tensor
    residual_pitch: int
    residual_last: bool  # whether it is added after the activation instead
    activation: tuple[int, float, float]


class Prologue(NamedTuple):
    """A 1x1 convolution of one group, with no stride or padding, reads max(source * scale + shift, floor)."""

    scale: Tensor | None = None
    shift: Tensor | None = None
    floor: float = 0.0


class Convolution(NamedTuple):
    batch: int
    source_pitch: int
    target_pitch: int
    depth: Axis
    height: Axis
    width: Axis
    weights: Weights
    epilogue: Epilogue
    prologue: Prologue = Prologue()


ABSENT = Convolution(0, 0, 0, Axis(), Axis(), Axis(), (0,) * 6, (0,) * 7)  # type: ignore[arg-type]


def kernel_name(problem: Convolution) -> str:
    """What CONVOLUTION runs: "depthwise", "winograd", "sliding", "indirect" or "direct"."""
    name = steps.kernels()["dnnl_ops_plan_convolution_kernel"]
    name.argtypes, name.restype = [ctypes.c_void_p], ctypes.c_char_p
    fields = array("q", steps.words(problem))
    return name(fields.buffer_info()[0]).decode()


def zeros(count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.float32, device="cpu")


def padded(values: Tensor, allocate: Allocate = zeros) -> Tensor:
    """A flat float32 copy with SLACK."""
    copy = allocate(values.numel() + SLACK)
    copy[: values.numel()].view(values.shape).copy_(values)
    return copy


def pack(weight: Tensor, groups: int = 1, allocate: Allocate = zeros) -> Weights:
    """A convolution's weight, in torch's shape. It must be finite, since it also multiplies the padding."""
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    if groups > 1 and inputs == outputs == 1:
        return Weights(groups, 1, 1, padded(weight.movedim(0, -1), allocate))
    lanes = steps.kernels().dnnl_ops_plan_lanes()
    if inputs == outputs and lanes % (2 * inputs) == 0 and len(weight) >= lanes and weight.shape[-1] == 3:
        channels = torch.arange(len(weight), device="cpu")[:, None]
        swapped = weight[channels, (channels ^ channels[:inputs].T) % inputs]
        data = padded(swapped.movedim((0, 1), (-1, -3)), allocate)
        return Weights(len(weight), 1, 1, data, mixing=inputs)
    data = _in_panels(weight.movedim(1, -1).unflatten(0, (groups, -1)), allocate)
    suits_winograd = groups == 1 and weight.shape[2:][-2:] == (3, 3) and min(inputs, outputs) >= 16
    return Weights(groups, inputs, outputs, data, _profile(data, weight.shape) if suits_winograd else None)


def pack_transposed(weight: Tensor, groups: int = 1, allocate: Allocate = zeros) -> Weights:
    """The same for TRANSPOSED."""
    if groups > 1 and weight.shape[:2] == (groups, 1):
        return pack(weight, groups, allocate)
    grouped = weight.unflatten(0, (groups, -1)).movedim(1, -1)
    return Weights(groups, grouped.shape[-1], grouped.shape[1], _in_panels(grouped, allocate))


def _profile(data: Tensor, shape: torch.Size) -> Tensor | None:
    library, pointer = steps.kernels(), ctypes.c_void_p
    outputs, inputs, planes = map(ctypes.c_int64, (*shape[:2], shape[2:-2].numel()))
    profile = zeros(library.dnnl_ops_plan_profile_size(inputs, planes))
    arguments = pointer(data.data_ptr()), inputs, outputs, planes, pointer(profile.data_ptr())
    return profile if library.dnnl_ops_plan_profile(*arguments) else None


def _in_panels(weight: Tensor, allocate: Allocate) -> Tensor:
    """[groups, outputs, ...] as panels of [..., outputs]. A group's last is padded to whole vectors."""
    library = steps.kernels()
    lanes, panel_width = library.dnnl_ops_plan_lanes(), library.dnnl_ops_plan_panel()
    groups, outputs, *window = weight.shape
    depth, width = weight[0, 0].numel(), -(-outputs // lanes) * lanes
    packed = allocate(groups * width * depth).view(groups, -1)
    for first in range(0, outputs, panel_width):
        last = min(first + panel_width, width)
        panel = packed[:, first * depth : last * depth].unflatten(1, (*window, last - first))
        panel[..., : outputs - first].copy_(weight[:, first:last].movedim(1, -1))
    return packed
