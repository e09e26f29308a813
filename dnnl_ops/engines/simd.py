"""Our own kernels (device/kernels), in the best instruction set that the CPU and the settings allow."""

import ctypes
from functools import cache
from math import prod

import torch

from dnnl_ops.engines import Declined, Indices, Kernel, Task, threads
from dnnl_ops.installation import native_directory
from dnnl_ops.problem import geometry
from dnnl_ops.problem.ops import OPS
from dnnl_ops.problem.windows import INT32_LIMIT, Axis
from dnnl_ops.routing import settings

NAME = "simd"
WRITES_OWN_INDICES = True

# In the order of their enums in kernels.h.
_REDUCTIONS = ("max", "avg", "reflect")
_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.uint8, torch.int8)
# kernels.h's Problem: nine fields, then three axes.
_Problem = ctypes.c_int64 * (9 + 3 * len(Axis._fields))


@cache
def _load(isa: str) -> ctypes.CDLL:
    # torch is loaded by now, so the library binds to torch's OpenMP runtime and shares its threads.
    library = ctypes.CDLL(str(native_directory() / f"libkernels_{isa}.so"))
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    library.dnnl_ops_run.argtypes = [pointer, pointer, pointer, pointer, ctypes.c_int]
    library.dnnl_ops_floor.argtypes = [pointer, count, pointer, count, ctypes.c_int]
    return library


@cache
def instruction_sets() -> tuple[str, ...]:
    """Those that this CPU can run, the best last."""
    return settings.INSTRUCTION_SETS[: _load("baseline").dnnl_ops_best_isa() + 1]


def instruction_set() -> str:
    return instruction_sets()[: settings.INSTRUCTION_SETS.index(settings.isa_ceiling) + 1][-1]


def library() -> ctypes.CDLL:
    try:
        return _load(instruction_set())
    except (OSError, ImportError) as error:
        raise Declined(f"the SIMD kernels did not load; reinstall dnnl-ops ({error})") from None


def prepare(task: Task, shortcuts: bool = True) -> Kernel:
    shape, windows = task.geometry, task.geometry.windows
    reduction = shape.op.family.reduction
    if task.dtype not in _DTYPES or (
        not task.dtype.is_floating_point and (reduction == "avg" or task.backward)
    ):
        raise Declined(f"no SIMD kernel for {task.dtype}")
    if reduction == "max" and task.backward and not task.indices:
        raise Declined("the forward pass kept no indices")
    if (
        max(prod(axis.input for axis in windows.axes), prod(axis.output for axis in windows.axes))
        >= INT32_LIMIT
    ):
        raise Declined("a plane has 2^31 cells or more")

    axes = [Axis(1, 1, kernel=1)] * (3 - len(windows.axes)) + list(windows.axes)
    problem = _Problem(
        _REDUCTIONS.index(reduction),
        task.backward,
        _DTYPES.index(task.dtype),
        task.indices,
        *((shape.batch, shape.channels) if task.channels_last else (shape.batch * shape.channels, 1)),
        windows.count_padding,
        windows.divisor,
        shortcuts,
        *(field for axis in axes for field in axis),
    )
    run = library().dnnl_ops_run

    def kernel(
        source: torch.Tensor, target: torch.Tensor, indices: torch.Tensor | None, input: torch.Tensor | None
    ) -> None:
        found = None if indices is None else indices.data_ptr()
        if run(problem, source.data_ptr(), target.data_ptr(), found, threads()):
            raise RuntimeError("the SIMD kernels could not allocate their scratch memory")

    return kernel


@cache
def _general_kernel(shape: torch.Size, output_size: int | tuple[int, ...]) -> tuple[Kernel, tuple[int, ...]]:
    strides = geometry.dense_strides(shape, 2, channels_last=False)
    checked = geometry.check(OPS["adaptive_avg_pool2d"], shape, strides, (output_size,), indexed=False)
    return prepare(Task(checked, torch.float32, False, Indices.NONE), shortcuts=False), checked.output_shape


def pool_without_shortcuts(input: torch.Tensor, output_size: int | tuple[int, ...]) -> torch.Tensor:
    """For the benchmark: float32 adaptive_avg_pool2d by the general kernel, even where a copy would do."""
    kernel, shape = _general_kernel(input.shape, output_size)
    source = input.float().contiguous()
    output = source.new_empty(shape)
    kernel(source, output, None, None)
    return output


def floor(input: torch.Tensor, output: torch.Tensor) -> None:
    """For the benchmark: read a dense input once and write a dense output once, with no other work."""
    library().dnnl_ops_floor(input.data_ptr(), input.nbytes, output.data_ptr(), output.nbytes, threads())
