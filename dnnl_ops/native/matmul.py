"""The Python side of kernels/matmul/matmul.h, which says what each field means."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dnnl_ops.native import steps
from dnnl_ops.native.elementwise import Activation

LINEAR = "dnnl_ops_plan_linear"  # source, target, gate, residual, live
BMM = "dnnl_ops_plan_bmm"  # left, right, target


class Weights(NamedTuple):
    """What `pack` gives, for the instruction set in use. It must outlive the plans that name it."""

    outputs: int
    depth: int
    gated: bool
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
    weight: Tensor, bias: Tensor | None = None, up: Tensor | None = None, up_bias: Tensor | None = None
) -> Weights:
    """Pack a weight of [outputs, depth], with any strides.

    With `up`, the layer is `activation(linear(x, weight, bias)) * linear(x, up, up_bias)`.
    """
    outputs, depth = weight.shape
    layers = [(weight, bias)] if up is None else [(weight, bias), (up, up_bias)]
    width = steps.kernels().dnnl_ops_plan_linear_panel() // len(layers)
    count = -(-outputs // width)
    panels = torch.empty(count, depth, len(layers), width, dtype=torch.float32, device="cpu")
    biases = panels.new_zeros(count, len(layers), width)
    for part, (matrix, vector) in enumerate(layers):
        _deal(matrix.detach(), panels[:, :, part].transpose(1, 2))
        if vector is not None:
            _deal(vector.detach(), biases[:, part])
    return Weights(outputs, depth, up is not None, panels, biases)


def _deal(rows: Tensor, panels: Tensor) -> None:
    """Copy [outputs, ...] into [panels, width, ...], with zeros after the last."""
    whole, rest = divmod(len(rows), panels.shape[1])
    panels[:whole] = rows[: len(rows) - rest].unflatten(0, (whole, panels.shape[1]))
    if rest:
        panels[whole, :rest] = rows[-rest:]
        panels[whole, rest:] = 0
