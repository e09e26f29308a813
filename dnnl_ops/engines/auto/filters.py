"""When a filter is worth an engine."""

from types import ModuleType

from dnnl_ops.engines import Declined, Task, simd
from dnnl_ops.problem.filters import FilterGeometry


def is_tiny(task: Task[FilterGeometry], training: bool) -> bool:
    return False


def engines(task: Task[FilterGeometry]) -> tuple[ModuleType, ...]:
    geometry = task.geometry
    if geometry.on_onednn and geometry.weight_shape[0] > 32:
        raise Declined("PyTorch's own oneDNN is as fast on a layer of this many channels")
    return (simd,)


def beats_inductor(task: Task[FilterGeometry]) -> bool:
    """Inductor calls stock's kernel, but in a network it may fuse a layer with its neighbours."""
    return task.geometry.weight_shape[0] <= 32
