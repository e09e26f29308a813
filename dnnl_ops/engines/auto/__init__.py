"""The fixed rules of engine="auto", with one module for each family. Nothing is timed, so results repeat.

`engines(task)` gives the engines to ask in order, or raises Declined where stock is the faster.
`no_gain(task, training)` says why a forward call, and with it its backward, would not repay the way to an
engine, or is empty. It does not count under the aten patch or on the device, where that way is made anyway.
"""

from types import ModuleType

from dnnl_ops.engines.auto import channels, convolution, linear, padding, pooling, resampling
from dnnl_ops.problem.op import Family

RULES: dict[Family, ModuleType] = {
    "pooling": pooling,
    "padding": padding,
    "convolution": convolution,
    "channels": channels,
    "linear": linear,
    "resampling": resampling,
}
