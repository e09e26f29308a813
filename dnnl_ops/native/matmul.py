"""The Python side of kernels/matmul/matmul.h, which says what each field means."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dnnl_ops.native import steps
from dnnl_ops.native.elementwise import Activation

LINEAR = "dnnl_ops_plan_linear"  # source, target, gate, residual, live
BMM = "dnnl_ops_plan_bmm"  # left, right, target
QUANTIZE = "dnnl_ops_plan_quantize"  # source, target

FORMATS = torch.float32, torch.bfloat16, torch.float16, torch.int8
BLOCK = 64  # So many int8 values share a scale.


class Weights(NamedTuple):
    """What `pack` gives, for the instruction set in use. It must outlive the plans that name it."""

    outputs: int
    depth: int
    gated: bool
    format: int
    panels: Tensor
    bias: Tensor


class Linear(NamedTuple):
    rows: int
    source_pitch: int
    target_pitch: int
    gate_pitch: int
    residual_pitch: int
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


def pack(
    weight: Tensor,
    bias: Tensor | None = None,
    up: Tensor | None = None,
    up_bias: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
) -> Weights:
    """Pack a weight of [outputs, depth], with any strides, in one of FORMATS.

    With `up`, the layer is `activation(linear(x, weight, bias)) * linear(x, up, up_bias)`.
    """
    outputs, depth = weight.shape
    layers = [(weight, bias)] if up is None else [(weight, bias), (up, up_bias)]
    width = steps.kernels().dnnl_ops_plan_linear_panel() // len(layers)
    count, sample = -(-outputs // width), _cells(weight.detach()[:1], dtype)
    panels = sample.new_empty(count, sample.shape[1], len(layers), width)
    biases = sample.new_zeros(count, len(layers), width, dtype=torch.float32)
    some = max(2**20 // (depth * width), 1)  # panels at a time, so that the converted copy is small
    for part, (matrix, vector) in enumerate(layers):
        for rows, places in zip(matrix.detach().split(some * width), panels.split(some), strict=True):
            _deal(_cells(rows, dtype), places[:, :, part].transpose(1, 2))
        if vector is not None:
            _deal(vector.detach(), biases[:, part])
    return Weights(outputs, depth, up is not None, FORMATS.index(dtype), panels, biases)


def quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The int8 values [rows, blocks, BLOCK] and the scales [rows, blocks, 1] that stand for a matrix."""
    blocks = rows.new_empty(len(rows), -(-rows.shape[1] // BLOCK), BLOCK + 8, dtype=torch.int8)
    steps.call(QUANTIZE, tuple(rows.shape), rows.float().resolve_neg().contiguous(), blocks)
    return blocks[..., :BLOCK], blocks.view(torch.float32)[..., -2:-1]


def _cells(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """For each output, what its lane of a panel holds from top to bottom."""
    if dtype is torch.int8:  # Each block's values as unsigned bytes, four to a cell, and then its scale.
        values, scales = quantize(rows)
        return torch.cat([(values ^ -128).view(torch.int32), scales.view(torch.int32)], -1).flatten(1)
    if dtype is torch.bfloat16:  # two to a cell
        return F.pad(rows.to(dtype), (0, rows.shape[1] % 2)).flatten().view(torch.int32).view(len(rows), -1)
    return rows.to(dtype)


def _deal(rows: Tensor, panels: Tensor) -> None:
    """Copy [outputs, ...] into [panels, width, ...], with zeros after the last."""
    whole, rest = divmod(len(rows), panels.shape[1])
    panels[:whole] = rows[: len(rows) - rest].unflatten(0, (whole, panels.shape[1]))
    if rest:
        panels[whole, :rest] = rows[-rest:]
        panels[whole, rest:] = 0
