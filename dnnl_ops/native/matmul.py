"""The Python side of kernels/matmul/matmul.h, which says what each field means."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dnnl_ops.native import steps
from dnnl_ops.native.convolution import Axis
from dnnl_ops.native.elementwise import Activation

LINEAR = "dnnl_ops_plan_linear"  # source, target, gate, residual, live
BMM = "dnnl_ops_plan_bmm"  # left, right, target, bias
WINDOWS = "dnnl_ops_plan_windows"  # source, target, residual
QUANTIZE = "dnnl_ops_plan_quantize"  # source, target

BLOCK = 64  # So many int8 values share a scale.


class Format(IntEnum):
    FLOAT32 = 0
    BFLOAT16_WEIGHTS = 1
    FLOAT16_WEIGHTS = 2
    BFLOAT16 = 3
    INT8 = 4

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class Weights(NamedTuple):
    """What `pack` gives, for the instruction set in use. It must outlive the plans that name it."""

    outputs: int
    depth: int
    gated: bool
    format: Format
    panels: Tensor
    bias: Tensor
    factors: Tensor | None


class Linear(NamedTuple):
    rows: int
    source_pitch: int
    target_pitch: int
    gate_pitch: int
    residual_pitch: int
    activation: Activation
    weights: Weights


class Windows(NamedTuple):
    batch: int
    channels: int
    source_pitch: int
    target_pitch: int
    residual_pitch: int
    residual_last: bool
    axes: Sequence[Axis]  # three
    activation: Activation
    weights: Weights


class Bmm(NamedTuple):
    """Two batch sizes. Four strides for each factor, and three for the target."""

    batch: Sequence[int]
    rows: int
    columns: int
    depth: int
    left: Sequence[int]
    right: Sequence[int]
    target: Sequence[int]


def has_fast_bfloat16() -> bool:
    return bool(steps.kernels().dnnl_ops_plan_has_fast_bfloat16())


def has_vnni() -> bool:
    return bool(steps.kernels().dnnl_ops_plan_has_vnni())


def pack(
    weight: Tensor,
    bias: Tensor | None = None,
    up: Tensor | None = None,
    up_bias: Tensor | None = None,
    format: Format = Format.FLOAT32,
    factors: Tensor | None = None,
) -> Weights:
    """Pack a weight of [outputs, depth], with any strides and floating-point type.

    With `up`, the layer is `activation(linear(x, weight, bias)) * linear(x, up, up_bias)`.
    In int8, the input's columns may be multiplied by `factors`. The weight's are then divided by them.
    """
    outputs, depth = weight.shape
    layers = [(weight, bias)] if up is None else [(weight, bias), (up, up_bias)]
    width = steps.kernels().dnnl_ops_plan_linear_panel() // len(layers)
    count, sample = -(-outputs // width), _cells(weight.detach()[:1], format)
    panels = sample.new_empty(count, sample.shape[1], len(layers), width)
    biases = sample.new_zeros(count, len(layers), width, dtype=torch.float32)
    some = max(2**20 // (depth * width), 1)  # panels at a time, so that the converted copy is small
    for part, (matrix, vector) in enumerate(layers):
        for rows, places in zip(matrix.detach().split(some * width), panels.split(some), strict=True):
            _deal(
                _cells(rows if factors is None else rows / factors, format),
                places[:, :, part].transpose(1, 2),
            )
        if vector is not None:
            _deal(vector.detach(), biases[:, part])
    return Weights(outputs, depth, up is not None, format, panels, biases, factors)


def pack_windows(
    weight: Tensor, bias: Tensor | None, format: Format, factors: Tensor | None = None
) -> Weights:
    """Pack a convolution's weight for WINDOWS. `factors` has one for each channel."""
    padding = 0, -weight.shape[1] % (BLOCK if format is Format.INT8 else 2)
    taps = F.pad(weight.flatten(2).mT, padding)
    if factors is not None:
        factors = F.pad(factors, padding, value=1).repeat(taps.shape[1])
    return pack(taps.flatten(1), bias, format=format, factors=factors)


def quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The int8 values [rows, blocks, BLOCK] and the scales [rows, blocks, 1] that stand for a matrix."""
    blocks = rows.new_empty(len(rows), -(-rows.shape[1] // BLOCK), BLOCK + 8, dtype=torch.int8)
    # Always a copy: asking a weight for its pointer would count as a write.
    source = rows.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    steps.call(QUANTIZE, tuple(rows.shape), source, blocks)
    return blocks[..., :BLOCK], blocks.view(torch.float32)[..., -2:-1]


def _cells(rows: Tensor, format: Format) -> Tensor:
    """For each output, what its lane of a panel holds from top to bottom."""
    if format is Format.INT8:  # Each block's values as unsigned bytes, four to a cell, and then its scale.
        values, scales = quantize(rows)
        return torch.cat([(values ^ -128).view(torch.int32), scales.view(torch.int32)], -1).flatten(1)
    if format in (Format.BFLOAT16, Format.BFLOAT16_WEIGHTS):  # two to a cell
        return F.pad(rows.bfloat16(), (0, rows.shape[1] % 2)).flatten().view(torch.int32).view(len(rows), -1)
    return rows.half() if format is Format.FLOAT16_WEIGHTS else rows.float()


def _deal(rows: Tensor, panels: Tensor) -> None:
    """Copy [outputs, ...] into [panels, width, ...], with zeros after the last."""
    whole, rest = divmod(len(rows), panels.shape[1])
    panels[:whole] = rows[: len(rows) - rest].unflatten(0, (whole, panels.shape[1]))
    if rest:
        panels[whole, :rest] = rows[-rest:]
        panels[whole, rest:] = 0
