"""Pooling and reflection padding with the names and signatures of torch.nn.functional, with no patch."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import stock
from dnnl_ops.entrances import wrappers
from dnnl_ops.entrances.eager import pool
from dnnl_ops.entrances.out import pool_out
from dnnl_ops.problem.ops import OPS
from dnnl_ops.torch_private.script import script_as


def _reflection_pad(name: str) -> Callable[..., Tensor]:
    op, original = OPS[name], getattr(torch.ops.aten, name)

    def reflection_pad(input: Tensor, padding: int | Sequence[int], *, out: Tensor | None = None) -> Tensor:
        """Pad by reflection: two sizes an axis, the last axis first. Negative sizes crop."""
        if isinstance(padding, int):
            padding = (padding,) * 2 * op.rank
        if out is None:
            return pool(op, input, (padding,), False, original, (input, padding))
        return pool_out(op, input, (padding,), out, original)

    reflection_pad.__name__ = reflection_pad.__qualname__ = name
    return reflection_pad


def _built_on_ours(name: str) -> Callable[..., Any]:
    """Stock's own function of this name, made to call this module's pooling and padding."""
    original = getattr(torch.nn.functional, name)
    names = original.__globals__ | {inner: globals()[inner] for inner in stock.FUNCTIONS}
    del names["__name__"]  # Else Dynamo would look for these globals in torch's module.
    function = FunctionType(original.__code__, names, name, original.__defaults__)
    function.__module__ = __name__
    script_as(function, original)
    return function


max_pool1d = wrappers.make("max_pool1d")
max_pool2d = wrappers.make("max_pool2d")
max_pool3d = wrappers.make("max_pool3d")
max_pool1d_with_indices = wrappers.make("max_pool1d_with_indices")
max_pool2d_with_indices = wrappers.make("max_pool2d_with_indices")
max_pool3d_with_indices = wrappers.make("max_pool3d_with_indices")
adaptive_max_pool1d = wrappers.make("adaptive_max_pool1d")
adaptive_max_pool2d = wrappers.make("adaptive_max_pool2d")
adaptive_max_pool3d = wrappers.make("adaptive_max_pool3d")
adaptive_max_pool1d_with_indices = wrappers.make("adaptive_max_pool1d_with_indices")
adaptive_max_pool2d_with_indices = wrappers.make("adaptive_max_pool2d_with_indices")
adaptive_max_pool3d_with_indices = wrappers.make("adaptive_max_pool3d_with_indices")
avg_pool1d = wrappers.make("avg_pool1d")
avg_pool2d = wrappers.make("avg_pool2d")
avg_pool3d = wrappers.make("avg_pool3d")
adaptive_avg_pool1d = wrappers.make("adaptive_avg_pool1d")
adaptive_avg_pool2d = wrappers.make("adaptive_avg_pool2d")
adaptive_avg_pool3d = wrappers.make("adaptive_avg_pool3d")
pad = wrappers.make("pad")
reflection_pad1d = _reflection_pad("reflection_pad1d")
reflection_pad2d = _reflection_pad("reflection_pad2d")
reflection_pad3d = _reflection_pad("reflection_pad3d")
lp_pool1d = _built_on_ours("lp_pool1d")
lp_pool2d = _built_on_ours("lp_pool2d")
lp_pool3d = _built_on_ours("lp_pool3d")
local_response_norm = _built_on_ours("local_response_norm")
