"""interpolate: each output element is a weighted sum of the input elements round its place.

Every op's arguments are (output_size, scale_factors, align_corners). Of the first two a call from
torch.nn.functional gives one, and adds recompute_scale_factor.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from math import isfinite
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.problem import pooling
from dnnl_ops.problem.arguments import integers, require
from dnnl_ops.problem.geometry import (
    Geometry,
    Sizes,
    dense_strides,
    same_layout,
    shaped_like,
    suggests_channels_last,
)
from dnnl_ops.problem.op import Args, Aten, Op, Operands, Request
from dnnl_ops.torch_private.eager import PLAIN_TYPES, unobserved
from dnnl_ops.torch_private.shortcuts import is_tracing


class Mode(IntEnum):
    """In the order of their enum in resampling.h."""

    NEAREST = 0
    NEAREST_EXACT = 1
    LINEAR = 2
    CUBIC = 3


@dataclass(frozen=True)
class InterpolationGeometry(Geometry):
    op: "Interpolate"
    grad_strides: Sizes = ()  # of the output's gradient, going backward

    @property
    def is_dense_channels_last(self) -> bool:
        rank = self.op.rank
        return rank > 1 and same_layout(self.shape, self.strides, dense_strides(self.shape, rank, True))


@dataclass(frozen=True, eq=False)
class Interpolate(Op):
    family, function, follows_gradient = "resampling", "InterpolateFunction", True
    schema = "SymInt[{0}] output_size, float[]? scale_factors=None, bool align_corners=False"

    spelling: str = "nearest"  # as F.interpolate's `mode`
    mode: Mode = Mode.NEAREST
    antialias: bool = False
    keeps_gradient_layout: bool = False  # whether stock's backward answers channels_last in channels_last

    @property
    def name(self) -> str:
        return f"upsample_{self.spelling.replace('-', '_')}{self.rank}d{'_aa' * self.antialias}"

    @property
    def picks(self) -> bool:
        return self.mode <= Mode.NEAREST_EXACT

    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> InterpolationGeometry:
        rank, shape, strides = self.rank, tuple(input.shape), tuple(input.stride())
        require(len(shape) == rank + 2, f"the input must have {rank + 2} dimensions")
        require(all(size > 0 for size in shape[1:]), "the input has an empty side, or no channels")
        outputs, *_ = args = _in_full(shape[2:], *args)
        channels_last = rank > 1 and suggests_channels_last(shape, strides)
        return InterpolationGeometry(
            self, args, shape, strides, shape[:2] + outputs, channels_last, channels_last, False
        )

    def with_gradient(self, geometry: InterpolationGeometry, strides: Sizes) -> InterpolationGeometry:
        channels_last = self.keeps_gradient_layout and suggests_channels_last(geometry.output_shape, strides)
        return replace(geometry, gradient_channels_last=channels_last, grad_strides=strides)

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return getattr(torch.ops.aten, self.aten.forward).default(input, args[0], *self._for_aten(*args[1:]))

    def stock_backward(
        self, geometry: Geometry, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Tensor:
        outputs, *rest = geometry.args
        kernel = getattr(torch.ops.aten, self.aten.backward).default
        return kernel(grad, outputs, geometry.shape, *self._for_aten(*rest))

    def _for_aten(self, scales: Any = None, align_corners: bool = False) -> Args:
        factors = [scale or None for scale in scales or ()]
        return tuple(factors) if self.picks else (align_corners, *factors)

    def saved(self, geometry: Geometry, input: Tensor, operands: Operands) -> tuple[None]:
        return (None,)

    @property
    def aten(self) -> Aten:
        kernel = f"_{self.name}" if self.antialias or self.mode is Mode.NEAREST_EXACT else self.name
        return Aten(kernel, f"{kernel}_backward")

    def from_aten(self, args: Args) -> tuple[Operands, Args]:
        align_corners, scales = (False, args[1:]) if self.picks else (args[1], args[2:])
        # The dispatcher leaves out the last arguments where they are None.
        return (), (args[0], scales + (None,) * (self.rank - len(scales)) if scales else None, align_corners)

    def from_aten_backward(self, grad: Tensor, args: Args) -> tuple[Tensor, Args, None]:
        outputs, shape, *rest = args
        return shaped_like(shape, grad), self.from_aten((outputs, *rest))[1], None


def _in_full(
    inputs: Sizes, size: Any, scales: Any = None, align_corners: Any = False, recomputes: Any = False
) -> Args:
    """A size and a scale for every axis. Beside a size, a scale of 0 or None says that the axis has none."""
    rank = len(inputs)
    if scales is not None:
        scales = scales if isinstance(scales, tuple | list) else [scales] * rank
        scales = [0 if scale is None else scale for scale in scales]
        plain = all(isinstance(scale, int | float) and not isinstance(scale, bool) for scale in scales)
        require(plain and len(scales) == rank, f"scale_factor must hold {rank} numbers")
        require(all(abs(scale) < 2**31 and isfinite(scale) for scale in scales), "scale_factor is too large")
        scales = tuple(map(float, scales))
    if size is None:
        require(scales is not None, "there is neither a size nor a scale_factor")
        size = [torch.sym_int(side * scale) for side, scale in zip(inputs, scales, strict=True)]
    outputs = integers("size", [size] * rank if isinstance(size, Integral | torch.SymInt) else size, rank)
    require(all(side > 0 for side in outputs), "the output has an empty side")
    return outputs, None if recomputes else scales, bool(align_corners)


OPS = (
    Interpolate(1),
    Interpolate(2, keeps_gradient_layout=True),
    Interpolate(3),
    Interpolate(1, spelling="nearest-exact", mode=Mode.NEAREST_EXACT),
    Interpolate(2, spelling="nearest-exact", mode=Mode.NEAREST_EXACT, keeps_gradient_layout=True),
    Interpolate(3, spelling="nearest-exact", mode=Mode.NEAREST_EXACT),
    Interpolate(1, spelling="linear", mode=Mode.LINEAR),
    Interpolate(2, spelling="bilinear", mode=Mode.LINEAR, keeps_gradient_layout=True),
    Interpolate(2, spelling="bilinear", mode=Mode.LINEAR, antialias=True, keeps_gradient_layout=True),
    Interpolate(3, spelling="trilinear", mode=Mode.LINEAR, keeps_gradient_layout=True),
    Interpolate(2, spelling="bicubic", mode=Mode.CUBIC),
    Interpolate(2, spelling="bicubic", mode=Mode.CUBIC, antialias=True),
)
_BY_CALL = {(op.spelling, op.rank, op.antialias): (op, op.picks) for op in OPS}
_AREAS = {op.rank: op for op in pooling.OPS if isinstance(op, pooling.AdaptiveAvgPool)}


def spatial_rank(input: Any) -> int:
    """0 for an fx Proxy. No subclass or mode sees the question."""
    if not isinstance(input, Tensor):
        return 0
    with unobserved():
        return input.dim() - 2


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Request | None:
    rank = spatial_rank(input)
    if not rank or (size is None) is (scale_factor is None) or (recompute_scale_factor and size is not None):
        return None
    if type(size) is torch.Size:  # A tuple finds its route sooner.
        size = tuple(size)
    if found := _BY_CALL.get((mode, rank, antialias)):
        op, picks = found
        if align_corners is None or (type(align_corners) is bool and not picks):
            return op, input, (), (size, scale_factor, align_corners, recompute_scale_factor), False
    elif mode == "area" and align_corners is None and not antialias:
        return _area(input, rank, size, scale_factor)
    return None


def _area(input: Tensor, rank: int, size: Any, scales: Any) -> Request | None:
    """For anything but plain numbers, stock finds the sizes, and then calls adaptive pooling itself."""
    if type(input) not in PLAIN_TYPES or rank not in _AREAS or is_tracing():
        return None
    given = scales if size is None else size
    given = given if type(given) in (tuple, list) else (given,) * rank
    types = {*map(type, given)}
    if len(given) != rank or not types <= ({int, float} if size is None else {int}):
        return None
    if size is None:
        if not 0 < sum(map(abs, given)) < 2**31:
            return None
        with unobserved():
            given = [int(side * scale) for side, scale in zip(input.shape[2:], given, strict=True)]
    return _AREAS[rank], input, (), (given,), False
