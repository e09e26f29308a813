"""When a norm or a PReLU is worth an engine."""

from math import prod
from types import ModuleType

from dnnl_ops.engines import TINY, Task, simd
from dnnl_ops.problem.channels import ChannelGeometry


def no_gain(task: Task[ChannelGeometry], training: bool) -> str:
    geometry = task.geometry
    if prod(geometry.shape) < (2**17 if task.channels_last else 2**15):
        return TINY
    sets = geometry.channels * (geometry.batch if geometry.op.each_image and not task.channels_last else 1)
    if sets < 8 or (geometry.pixels < 16 and not task.channels_last):
        return "so few channels or pixels fill neither the threads nor the vectors"
    if task.channels_last and geometry.channels >= 1024:
        return "PyTorch is as fast in channels_last with this many channels"
    return ""


def engines(task: Task[ChannelGeometry]) -> tuple[ModuleType, ...]:
    return (simd,)
