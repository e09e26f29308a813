"""The fixed rules of engine="auto", with one module for each family. Nothing is timed, so results repeat.

`engines(task)` gives the engines to ask in order, or raises Declined where stock is the faster.
`is_tiny(task, training)` says that a forward call costs stock less than the way to an engine would.
"""

from types import ModuleType

from dnnl_ops.engines.auto import filters, padding, pooling, resampling
from dnnl_ops.problem.op import Family

RULES: dict[Family, ModuleType] = {
    "pooling": pooling,
    "padding": padding,
    "filters": filters,
    "resampling": resampling,
}
