"""Our ops with the names and signatures of torch.nn.functional, with no patch."""

from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import stock
from dnnl_ops.entrances.wrappers import wrap
from dnnl_ops.problem import padding
from dnnl_ops.problem.ops import SIGNATURES
from dnnl_ops.torch_private.script import script_as


@cache
def _ours(name: str) -> Callable[..., Any]:
    wrapper = wrap(name, SIGNATURES[name], stock.FUNCTIONS[name])
    script_as(wrapper, stock.FUNCTIONS[name])
    return wrapper


def _reflection_pad(rank: int) -> Callable[..., Tensor]:
    op = padding.ReflectionPad.of(rank)
    in_aten = getattr(torch.ops.aten, op.name)

    def by_stock(input: Tensor, padding: int | Sequence[int], *, out: Tensor | None = None) -> Tensor:
        """Pad by reflection: two sizes an axis, the last axis first. Negative sizes crop."""
        sizes = (padding,) * 2 * rank if isinstance(padding, int) else padding
        return in_aten(input, sizes) if out is None else in_aten(input, sizes, out=out)

    return wrap(op.name, op.signature(), by_stock)


def _built_on_ours(name: str) -> Callable[..., Any]:
    """Stock's own function of this name, made to call this module's ops."""
    original = getattr(torch.nn.functional, name)
    names = original.__globals__ | {inner: _ours(inner) for inner in stock.FUNCTIONS}
    del names["__name__"]  # Else Dynamo would look for these globals in torch's module.
    function = FunctionType(original.__code__, names, name, original.__defaults__)
    function.__module__ = __name__
    script_as(function, original)
    return function


max_pool1d = _ours("max_pool1d")
max_pool2d = _ours("max_pool2d")
max_pool3d = _ours("max_pool3d")
max_pool1d_with_indices = _ours("max_pool1d_with_indices")
max_pool2d_with_indices = _ours("max_pool2d_with_indices")
max_pool3d_with_indices = _ours("max_pool3d_with_indices")
adaptive_max_pool1d = _ours("adaptive_max_pool1d")
adaptive_max_pool2d = _ours("adaptive_max_pool2d")
adaptive_max_pool3d = _ours("adaptive_max_pool3d")
adaptive_max_pool1d_with_indices = _ours("adaptive_max_pool1d_with_indices")
adaptive_max_pool2d_with_indices = _ours("adaptive_max_pool2d_with_indices")
adaptive_max_pool3d_with_indices = _ours("adaptive_max_pool3d_with_indices")
avg_pool1d = _ours("avg_pool1d")
avg_pool2d = _ours("avg_pool2d")
avg_pool3d = _ours("avg_pool3d")
adaptive_avg_pool1d = _ours("adaptive_avg_pool1d")
adaptive_avg_pool2d = _ours("adaptive_avg_pool2d")
adaptive_avg_pool3d = _ours("adaptive_avg_pool3d")
conv1d = _ours("conv1d")
conv2d = _ours("conv2d")
conv3d = _ours("conv3d")
conv_transpose1d = _ours("conv_transpose1d")
conv_transpose2d = _ours("conv_transpose2d")
conv_transpose3d = _ours("conv_transpose3d")
batch_norm = _ours("batch_norm")
instance_norm = _ours("instance_norm")
prelu = _ours("prelu")
linear = _ours("linear")
interpolate = _ours("interpolate")
grid_sample = _ours("grid_sample")
affine_grid = _ours("affine_grid")
pad = _ours("pad")
reflection_pad1d = _reflection_pad(1)
reflection_pad2d = _reflection_pad(2)
reflection_pad3d = _reflection_pad(3)
lp_pool1d = _built_on_ours("lp_pool1d")
lp_pool2d = _built_on_ours("lp_pool2d")
lp_pool3d = _built_on_ours("lp_pool3d")
local_response_norm = _built_on_ours("local_response_norm")
