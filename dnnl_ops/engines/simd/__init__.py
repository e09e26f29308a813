"""Our own kernels (kernels), with one module for each family."""

from collections.abc import Callable
from typing import Any

from dnnl_ops.engines import Kernel, Task
from dnnl_ops.engines.simd import channels, convolution, linear, padding, pooling, resampling
from dnnl_ops.native.library import floor
from dnnl_ops.problem.op import Family

__all__ = ["NAME", "floor", "prepare"]

NAME = "simd"
_PREPARE: dict[Family, Callable[[Task[Any]], Kernel]] = {
    "pooling": pooling.prepare,
    "padding": padding.prepare,
    "convolution": convolution.prepare,
    "channels": channels.prepare,
    "linear": linear.prepare,
    "resampling": resampling.prepare,
}


def prepare(task: Task[Any]) -> Kernel:
    return _PREPARE[task.geometry.op.family](task)
