"""oneDNN's pooling primitives, in place on torch's memory, guarded wherever they differ from stock."""

import os
import threading
from collections.abc import Sequence
from functools import lru_cache
from math import isfinite, prod, sqrt
from typing import Any

import torch
from typing_extensions import assert_never

from dnnl_ops.engines import Indices, Kernel, Task
from dnnl_ops.native import Declined, libdnnl, threads
from dnnl_ops.native.libdnnl import DIFF_DST, DIFF_SRC, DST, SRC, WORKSPACE, Pooling, Primitive
from dnnl_ops.problem.arguments import INT32_LIMIT
from dnnl_ops.problem.geometry import dense_strides
from dnnl_ops.problem.pooling import PoolGeometry, Reduction
from dnnl_ops.problem.windows import Axis

NAME = "onednn"
PRIMITIVES_PER_THREAD = 128


class _Cache(threading.local):
    def __init__(self) -> None:
        @lru_cache(PRIMITIVES_PER_THREAD)
        def primitive(pooling: Pooling, kind: str, arguments: tuple[int, ...], team: int) -> Primitive:
            return Primitive(pooling, kind, arguments)  # It keeps the size of team that it is made with.

        self.primitive = primitive


_cache = _Cache()
os.register_at_fork(after_in_child=lambda: _cache.primitive.cache_clear())


def _primitive(pooling: Pooling, kind: str, *arguments: int) -> Primitive:
    team = threads()
    if team == 1 and torch.get_num_threads() > 1:
        raise Declined("oneDNN would wait for threads that were lost in a fork")
    return _cache.primitive(pooling, kind, arguments, team)


def _sums_accurately(in_a_row: int, cells: int) -> bool:
    """Whether adding this many cells one after the other stays within the promised error.

    Equal cells are the worst case: their roundings all fall one way, and reach about n / 7 epsilons.
    """
    return in_a_row / 7 <= 3 + sqrt(cells)


def _sliding(axis: Axis) -> Axis:
    if axis.kernel:
        return axis
    if axis.input % axis.output:
        raise Declined("oneDNN has no uneven adaptive windows")
    return axis._replace(kernel=axis.input // axis.output, stride=axis.input // axis.output)


def _padding_after(axis: Axis) -> int:
    end = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
    return max(end - axis.padding - axis.input, 0)


def _reach(axis: Axis) -> int:
    """The positions that oneDNN may compute: the padded input, and a stride or a dilation past it."""
    return axis.padding + axis.input + _padding_after(axis) + max(axis.stride, axis.dilation) - 1


def _pooling(task: Task[PoolGeometry], algorithm: int, axes: Sequence[Axis]) -> Pooling:
    inputs, outputs, kernel, stride, padding, dilation = zip(*axes, strict=True)
    shapes = [(task.geometry.batch, task.geometry.channels, *sizes) for sizes in (inputs, outputs)]
    source, target = ((shape, dense_strides(shape, len(axes), task.channels_last)) for shape in shapes)
    gaps, after = tuple(step - 1 for step in dilation), tuple(map(_padding_after, axes))
    return Pooling(algorithm, task.dtype, source, target, stride, kernel, gaps, padding, after)


def _require_ordinary(input: torch.Tensor) -> None:
    """oneDNN's maximum skips NaN, and cannot tell -inf or the lowest float from padding."""
    if input.is_floating_point() and not input.detach().amin().item() > torch.finfo(input.dtype).min:
        raise Declined("the input holds NaN, -inf or the lowest float, which oneDNN's maximum mishandles")


def _require_no_overflow(input: torch.Tensor, output: torch.Tensor, cells: int, in_stages: bool) -> None:
    """oneDNN sums a window in float32, though the average of values near the largest is finite.

    Only a sum of sums can turn an overflow into NaN.
    """
    if not isfinite(output.detach().sum() if in_stages else output.detach().nansum()):
        largest = input.detach().nan_to_num(0, 0, 0).abs_().max()
        if largest > torch.finfo(input.dtype).max / cells:
            raise Declined("the input holds values so large that oneDNN's sums overflow")


def _require_any_order() -> None:
    if torch.are_deterministic_algorithms_enabled():
        raise Declined("oneDNN's backward pass may round differently at another thread count")


def _maximum(task: Task[PoolGeometry], axes: Sequence[Axis]) -> Kernel:
    if task.indices is Indices.STOCK:
        raise Declined("oneDNN takes no indices" if task.backward else "oneDNN gives no indices")
    if any(axis.may_miss_input for axis in axes):
        raise Declined("a dilated window may lie wholly in padding")
    pooling = _pooling(task, libdnnl.MAX, axes)
    strides = dense_strides(task.geometry.shape, len(axes), task.channels_last)

    def forward(source: torch.Tensor, target: torch.Tensor, *_: object) -> None:
        _require_ordinary(source)
        _primitive(pooling, "inference", SRC, DST).run(source, target)

    def backward(
        source: torch.Tensor, target: torch.Tensor, indices: object, input: torch.Tensor | None, _: object
    ) -> None:
        # The workspace is opaque, so no other engine could use it: pool again here rather than save it.
        assert input is not None
        _require_any_order()
        _require_ordinary(input)
        search = _primitive(pooling, "training", SRC, DST, WORKSPACE)
        workspace = source.new_empty(search.bytes[WORKSPACE], dtype=torch.uint8)
        dense = input if input.stride() == strides else target.copy_(input)
        search.run(dense, torch.empty_like(source), workspace)
        _primitive(pooling, "backward", DIFF_DST, DIFF_SRC, WORKSPACE).run(source, target, workspace)

    return Kernel(backward if task.backward else forward)


def _average(task: Task[PoolGeometry], axes: Sequence[Axis]) -> Kernel:
    windows = task.geometry.windows
    if windows.divisor:
        raise Declined("oneDNN has no divisor_override")
    counts_padding = windows.count_padding and any(axis.padding for axis in axes)
    if counts_padding and any(_padding_after(axis) > axis.padding for axis in axes):
        raise Declined("oneDNN would count the overhang of a ceil_mode window in the divisor")
    algorithm = libdnnl.AVERAGE_WITH_PADDING if counts_padding else libdnnl.AVERAGE_WITHOUT_PADDING
    stages = [_pooling(task, algorithm, axes)]

    cells = prod(axis.kernel for axis in axes)
    if not task.backward and not _sums_accurately(cells, cells):  # Shorter sums, an axis at a time.
        if not _sums_accurately(sum(axis.kernel for axis in axes), cells):
            raise Declined("oneDNN's running sum loses too much precision over so long a window")
        done = [Axis(axis.output, axis.output, kernel=1) for axis in axes]
        waiting = [Axis(axis.input, axis.input, kernel=1) for axis in axes]
        stages = [
            _pooling(task, algorithm, [*done[:i], axis, *waiting[i + 1 :]]) for i, axis in enumerate(axes)
        ]
    *early, last = stages

    def forward(input: torch.Tensor, target: torch.Tensor, *_: object) -> None:
        source = input
        for stage in early:
            partial = source.new_empty_strided(*stage.target)
            _primitive(stage, "inference", SRC, DST).run(source, partial)
            source = partial
        _primitive(last, "inference", SRC, DST).run(source, target)
        _require_no_overflow(input, target, cells, bool(early))

    def backward(source: torch.Tensor, target: torch.Tensor, *_: object) -> None:
        _require_any_order()
        _primitive(last, "backward", DIFF_DST, DIFF_SRC).run(source, target)

    return Kernel(backward if task.backward else forward)


def prepare(task: Task[Any]) -> Kernel:
    geometry = task.geometry
    if not isinstance(geometry, PoolGeometry):
        raise Declined(f"the oneDNN engine has no {geometry.op.family} primitive")
    reduction = geometry.op.reduction
    if task.dtype in (torch.bfloat16, torch.float16):
        raise Declined("oneDNN's 16-bit pooling can flush denormals and lose gradients")
    exact_integers = task.dtype in libdnnl.DATA_TYPES and reduction is Reduction.MAX and not task.backward
    if task.dtype is not torch.float32 and not exact_integers:
        raise Declined(f"no oneDNN primitive for {task.dtype}")
    axes = [_sliding(axis) for axis in geometry.windows.axes]
    reach = geometry.channels * prod(map(_reach, axes))
    if max(reach, prod(geometry.shape), prod(geometry.output_shape)) * task.dtype.itemsize >= INT32_LIMIT:
        raise Declined("oneDNN's kernels hold byte offsets in 32 bits")
    overlap = prod(
        min(-(-axis.kernel * axis.dilation // axis.stride), axis.kernel, axis.output) for axis in axes
    )
    if task.backward and not _sums_accurately(overlap, overlap):
        raise Declined("oneDNN's running sum loses too much precision where so many windows overlap")
    libdnnl.library()
    match reduction:
        case Reduction.MAX:
            return _maximum(task, axes)
        case Reduction.AVERAGE:
            return _average(task, axes)
    assert_never(reduction)
