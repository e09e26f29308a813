"""The Python side of kernels/resampling."""

import ctypes
import platform
import struct
from functools import cache
from math import prod
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import Kernel, Task
from dnnl_ops.native import Declined, threads
from dnnl_ops.native.library import DTYPES, entry, library, no_kernel_for, out_of_memory
from dnnl_ops.problem.geometry import Geometry, Sizes
from dnnl_ops.problem.grids import MODES, GridSampleGeometry
from dnnl_ops.problem.interpolation import InterpolationGeometry, Mode

_FLOATS = DTYPES[:4]
_NOT_FINITE = 2  # DNNL_OPS_GRID_NOT_FINITE
_LONGEST_SIDE = 2**24  # Beyond it, float32 cannot name every element.

# Whether a coordinate is rounded once or twice depends on how PyTorch's kernel was compiled. On x86, only
# its kernels for AVX2 and AVX-512 can fuse a product and a sum.
_PLAIN_CODE_FUSES = platform.machine() != "x86_64"
_VECTOR_CODE_FUSES = _PLAIN_CODE_FUSES or torch.backends.cpu.get_cpu_capability() != "DEFAULT"


def prepare(task: Task[Any]) -> Kernel:
    if max(*task.geometry.shape[2:], *task.geometry.output_shape[2:]) >= _LONGEST_SIDE:
        raise Declined("a side has 2^24 elements or more")
    if platform.machine() != "x86_64" and _shows_rounding(task.geometry):
        raise Declined("on this CPU, PyTorch rounds the coordinates in a way of its own")
    if isinstance(task.geometry, InterpolationGeometry):
        return _interpolate(task)
    if task.dtype not in _FLOATS:
        raise no_kernel_for(task.dtype)
    if task.backward and task.dtype is not torch.float32:
        raise Declined("PyTorch computes the gradients of grid_sample and affine_grid, except in float32")
    return _grid_sample(task) if isinstance(task.geometry, GridSampleGeometry) else _affine_grid(task)


def _shows_rounding(geometry: Geometry) -> bool:
    """Whether a coordinate's last bit can change an element or a weight by more than we promise."""
    if isinstance(geometry, InterpolationGeometry):
        return geometry.op.mode is Mode.CUBIC or geometry.op.antialias
    return isinstance(geometry, GridSampleGeometry)


def _interpolate(task: Task[InterpolationGeometry]) -> Kernel:
    geometry = task.geometry
    moves_bytes = task.dtype is torch.uint8 and geometry.op.picks and not task.backward
    if task.dtype not in _FLOATS and not moves_bytes:
        raise no_kernel_for(task.dtype)
    described, interpolate = describe_interpolation(task), entry("dnnl_ops_interpolate")

    def run(source: Tensor, target: Tensor, indices: object, input: object, operands: object) -> None:
        if interpolate(described, source.data_ptr(), target.data_ptr(), None, threads()):
            raise out_of_memory()

    return Kernel(run, strided=True)


def interpolation_kernel(task: Task[InterpolationGeometry]) -> str:
    """The name of the kernel that runs a task."""
    name = library().dnnl_ops_interpolation_kernel
    name.restype = ctypes.c_char_p
    return name(describe_interpolation(task)).decode()


def describe_interpolation(task: Task[InterpolationGeometry]) -> bytes:
    """A DnnlOpsInterpolation."""
    geometry, op = task.geometry, task.geometry.op
    outputs, scales, align_corners = geometry.args
    axes = list(zip(geometry.shape[2:], outputs, scales or (0.0,) * op.rank, strict=True))
    if any(scale and int(side * scale) != output for side, output, scale in axes):
        raise Declined("the scale factor does not give the output's size")
    fused = _PLAIN_CODE_FUSES if _stock_runs_plain_code(task) else _VECTOR_CODE_FUSES
    fields = [op.mode, op.antialias, align_corners, task.backward, DTYPES.index(task.dtype), fused]
    fields += [task.backward or _stock_goes_by_pixel(geometry), op.rank, *geometry.shape[:2]]
    fields += [
        task.channels_last,
        *_as_volume(geometry.grad_strides if task.backward else geometry.strides, 0),
    ]
    fields += [field for axis in [(1, 1, 0.0)] * (3 - op.rank) + axes for field in axis]
    return struct.pack("16q" + "qqd" * 3, *fields)


def _stock_runs_plain_code(task: Task[InterpolationGeometry]) -> bool:
    geometry, op = task.geometry, task.geometry.op
    if op.antialias or task.backward:
        return op.mode is Mode.CUBIC and not op.antialias
    # The general linear kernel of torch 2.8's wheels. RGB images on one thread take the other kernel.
    is_lone_rgb = op.rank == 2 and geometry.channels == 3 and torch.get_num_threads() == 1
    is_general = not (is_lone_rgb or _stock_goes_by_pixel(geometry))
    is_float32 = task.dtype is not torch.float64
    return op.mode is Mode.LINEAR and is_general and is_float32 and torch.__version__ < "2.9"


def _stock_goes_by_pixel(geometry: InterpolationGeometry) -> bool:
    """PyTorch has two kernels for the nearest modes, which now and then pick different elements."""
    is_small = geometry.op.rank == 2 and sum(geometry.output_shape[2:]) <= 128
    return is_small or (geometry.channels > 3 and geometry.is_dense_channels_last)


def _grid_sample(task: Task[GridSampleGeometry]) -> Kernel:
    geometry, rank = task.geometry, task.geometry.op.rank
    to_input = task.backward and not task.operand
    if (prod(geometry.shape[2:]) if to_input else geometry.span) >= 2**29:
        raise Declined("one channel spans 2^29 elements or more")
    batch_step, *place_steps, coordinate_step = geometry.grid_strides
    fields = [
        *geometry.args,
        DTYPES.index(task.dtype),
        _VECTOR_CODE_FUSES if rank == 2 else _PLAIN_CODE_FUSES,
        rank,
    ]
    fields += [
        *_as_volume(geometry.shape, 1),
        *_as_volume(geometry.gradient_strides if to_input else geometry.strides, 0),
    ]
    fields += _as_volume(geometry.output_shape, 1)[2:]
    fields += _as_volume((batch_step, coordinate_step, *place_steps), 0)
    described, sample = struct.pack("24q", *fields), entry("dnnl_ops_grid_sample")
    if task.backward:
        return _grid_sample_backward(task, described)

    def run(source: Tensor, target: Tensor, indices: object, input: object, operands: Any) -> None:
        if sample(described, source.data_ptr(), target.data_ptr(), operands[0].data_ptr(), threads()):
            raise out_of_memory()

    return Kernel(run, strided=True)


def _grid_sample_backward(task: Task[GridSampleGeometry], described: bytes) -> Kernel:
    geometry = task.geometry
    if geometry.args[0] != MODES["bilinear"]:
        raise Declined("PyTorch computes the gradients of the nearest and bicubic modes")
    find = entry(f"dnnl_ops_grid_sample_{task.operand or 'input'}_gradient")
    expected = (
        geometry.op.operand_gradient(geometry, "grid")[0],
        geometry.grid_strides,
        task.dtype,
        geometry.strides,
    )

    def run(grad: Tensor, target: Tensor, indices: object, input: Any, operands: Any) -> None:
        (grid,) = operands
        if (grid.shape, grid.stride(), grid.dtype, input.stride()) != expected:
            raise Declined("a layout changed since the forward pass: keep the strides")
        tensors = (ctypes.c_void_p * 2)(input.data_ptr(), grid.data_ptr())
        if error := find(described, grad.data_ptr(), target.data_ptr(), tensors, threads()):
            if error == _NOT_FINITE:
                raise Declined("a gradient or a coordinate is huge or not finite: check how it was made")
            raise out_of_memory()

    return Kernel(run, strided=True)


def _affine_grid(task: Task[Geometry]) -> Kernel:
    size, align_corners = task.geometry.args
    batch, _, *sides = _as_volume(size, 1)
    rank = len(size) - 2
    described = struct.pack("7q", DTYPES.index(task.dtype), _VECTOR_CODE_FUSES, rank, batch, *sides)
    fill = entry("dnnl_ops_affine_grid" + "_backward" * task.backward)

    @cache  # Made when the kernel runs, as no mode or transform is watching then.
    def places() -> Tensor:
        slices, rows, columns = (_places(side, align_corners, task.dtype) for side in sides)
        table = torch.cat([slices, rows, columns.repeat_interleave(rank), columns.new_zeros(16)])
        return table.to(torch.promote_types(task.dtype, torch.float32))

    def run(source: Tensor, target: Tensor, indices: object, input: object, operands: object) -> None:
        if torch.is_autocast_enabled("cpu" if source.is_cpu else "dpcpp") or source.dtype is not task.dtype:
            raise Declined("autocast lowers this grid's precision: call affine_grid outside it")
        table = places()
        if fill(described, source.data_ptr(), target.data_ptr(), table.data_ptr(), threads()):
            raise out_of_memory()
        if task.backward:  # PyTorch's is a transposed product.
            target.data = target.mT.contiguous().mT

    return Kernel(run)


def _places(count: int, align_corners: bool, dtype: torch.dtype) -> Tensor:
    """The elements' places between -1 and 1, by the very ops that PyTorch finds them with."""
    if count == 1:
        return torch.zeros(1, dtype=dtype, device="cpu")
    corners = torch.linspace(-1, 1, count, dtype=dtype, device="cpu")
    return corners if align_corners else corners * (count - 1) / count


def _as_volume(values: Sizes, filler: int) -> Sizes:
    """The sizes or strides of a batch, with a depth and a height if it lacks them."""
    return *values[:2], *[filler] * (5 - len(values)), *values[2:]
