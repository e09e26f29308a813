"""Makes our forms of torch.nn.functional's functions, with its signatures."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from dnnl_ops.engines import stock
from dnnl_ops.entrances.eager import pool
from dnnl_ops.entrances.out import pool_out
from dnnl_ops.problem.ops import ADAPTIVE_AVG, ADAPTIVE_MAX, AVG, MAX, OPS, REFLECTION, Op
from dnnl_ops.torch_private.script import script_as

Function = Callable[..., Any]
Size = int | tuple[int, ...] | list[int]


def _max_pool(op: Op, original: Function, always_indices: bool = False) -> Function:
    def max_pool(
        input: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        args = kernel_size, stride, padding, dilation, ceil_mode
        indices = True if always_indices or return_indices else False  # noqa: SIM210 (quicker than bool())
        return pool(
            op,
            input,
            args,
            indices,
            original,
            (input, kernel_size, stride, padding, dilation, ceil_mode, return_indices),
        )

    return max_pool


def _avg_pool(op: Op, original: Function) -> Function:
    def avg_pool1d(
        input: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Tensor:
        args = kernel_size, () if stride is None else stride, padding, ceil_mode, count_include_pad
        return pool(op, input, args, False, original, (input,) + args)  # noqa: RUF005 (quicker than unpacking)

    def avg_pool(
        input: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        args = (
            kernel_size,
            () if stride is None else stride,
            padding,
            ceil_mode,
            count_include_pad,
            divisor_override,
        )
        if out is not None:
            return pool_out(op, input, args, out, original)
        return pool(op, input, args, False, original, (input,) + args)  # noqa: RUF005 (quicker than unpacking)

    return avg_pool1d if op.rank == 1 else avg_pool


def _adaptive_max_pool(op: Op, original: Function, always_indices: bool = False) -> Function:
    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        indices = True if always_indices or return_indices else False  # noqa: SIM210
        return pool(op, input, (output_size,), indices, original, (input, output_size, return_indices))

    return adaptive_max_pool


def _adaptive_avg_pool(op: Op, original: Function) -> Function:
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        return pool(op, input, (output_size,), False, original, (input, output_size))

    return adaptive_avg_pool


def _pad(original: Function) -> Function:
    by_length = {2 * op.rank: op for op in OPS.values() if op.family is REFLECTION}

    def pad(input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Tensor:
        reflects = mode == "reflect" and (value is None or (isinstance(value, (int, float)) and value == 0))
        if reflects and isinstance(pad, (tuple, list)) and len(pad) in by_length:
            return pool(by_length[len(pad)], input, (pad,), False, original, (input, pad, mode, value))
        return original(input, pad, mode, value)

    return pad


_MAKERS: dict[object, Callable[..., Function]] = {
    MAX: _max_pool,
    AVG: _avg_pool,
    ADAPTIVE_MAX: _adaptive_max_pool,
    ADAPTIVE_AVG: _adaptive_avg_pool,
}


def make(name: str) -> Function:
    """Our form of the stock function of this name."""
    original = stock.FUNCTIONS[name]
    if name == "pad":
        wrapper = _pad(original)
    elif name in OPS:
        wrapper = _MAKERS[OPS[name].family](OPS[name], original)
    else:
        op = OPS[name.removesuffix("_with_indices")]
        wrapper = _MAKERS[op.family](op, original, always_indices=True)
    wrapper.__name__ = wrapper.__qualname__ = name
    wrapper.__module__, wrapper.__doc__ = "dnnl_ops.functional", original.__doc__
    script_as(wrapper, original)
    return wrapper
