"""Activations, arithmetic, comparisons, casts, and tensors that are made from numbers."""

import math
from functools import partial
from typing import Any

import torch

from dnnl_ops.inference import ir
from dnnl_ops.inference.constants import Computed
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.ops.table import number, reads, require
from dnnl_ops.inference.sizes import Polynomial
from dnnl_ops.native.elementwise import RELU, Activation, Function


def as_node(value: Any, dtype: torch.dtype) -> Node:
    """A tensor or a number, converted as torch converts the operands of an op."""
    if isinstance(value, Node):
        if value.op == "constant":
            return (
                value
                if value.dtype is dtype
                else ir.constant(Computed(torch.Tensor.to, value["value"], dtype), value.shape, dtype)
            )
        return ir.cast(value, dtype)
    require(isinstance(value, int | float | Polynomial))
    if isinstance(value, Polynomial):
        require(dtype in (torch.int64, torch.int32, torch.float32))
    elif dtype is torch.bool:
        value = bool(value)
    elif dtype.is_floating_point:
        require(not torch.finfo(dtype).max < abs(value := float(value)) < math.inf)
    else:
        require(not dtype.is_complex and torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max)
        value = int(value)
    return ir.scalar(value, dtype)


def _common_dtype(*operands: Any) -> torch.dtype:
    def stand_in(value: Any) -> Any:
        if isinstance(value, Node):
            return torch.empty((1,) * min(value.rank, 1), dtype=value.dtype, device="meta")
        return 1 if isinstance(value, Polynomial) else value

    return torch.result_type(*map(stand_in, operands))


def apply(op: str, out: Node, dtype: torch.dtype, *operands: Any, **attributes: Any) -> Node:
    """The op on operands of this dtype, as a result of `out`'s type."""
    nodes = [as_node(operand, dtype) for operand in operands]
    return ir.cast(
        ir.make(op, nodes, out.shape, torch.bool if op in ir.LOGIC else dtype, **attributes), out.dtype
    )


def activate(function: Function, out: Node, input: Node, *parameters: Any) -> Node:
    return apply(
        "activation", out, out.dtype, input, activation=Activation(function, *map(number, parameters))
    )


_FUNCTIONS = "hardswish hardsigmoid sigmoid silu tanh mish exp sqrt rsqrt reciprocal erf leaky_relu softplus"
for _name in _FUNCTIONS.split():
    reads(_name)(partial(activate, Function[_name.upper()]))


@reads("relu")
def _relu(out: Node, input: Node) -> Node:
    return apply("activation", out, out.dtype, input, activation=RELU)


@reads("gelu")
def _gelu(out: Node, input: Node, approximate: str) -> Node:
    return activate(Function.GELU_TANH if approximate == "tanh" else Function.GELU, out, input)


@reads("elu")
def _elu(out: Node, input: Node, alpha: Any, scale: Any, input_scale: Any) -> Node:
    require(scale == input_scale == 1)
    return activate(Function.ELU, out, input, alpha)


@reads("clamp hardtanh clamp_min clamp.Tensor")
def _clamp(out: Node, input: Node, low: Any = None, high: Any = None) -> Node:
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    if out.dtype.is_floating_point and all(isinstance(x, int | float) and not math.isnan(x) for x in bounds):
        return activate(Function.CLAMP, out, input, *bounds)
    raised = input if low is None else apply("maximum", out, out.dtype, input, low)
    return raised if high is None else apply("minimum", out, out.dtype, raised, high)


@reads("clamp_max")
def _clamp_max(out: Node, input: Node, high: Any) -> Node:
    return _clamp(out, input, None, high)


def _unary(op: str, out: Node, input: Node) -> Node:
    if op in ("abs", "neg") and out.dtype.is_floating_point:
        return activate(Function[op.upper()], out, input)
    return apply(op, out, out.dtype, input)


for _name in ("abs", "neg", "sin", "cos", "log"):
    reads(_name)(partial(_unary, _name))


def _binary(op: str, out: Node, first: Any, second: Any, alpha: Any = 1) -> Node:
    dtype = _common_dtype(first, second)
    if alpha != 1:
        scaled = as_node(second, dtype)
        second = apply("mul", scaled, dtype, scaled, alpha)
    return apply(op, out, dtype, first, second)


for _name in ("add", "sub", "mul", "remainder", "eq", "ne", "lt", "le"):
    reads(f"{_name}.Tensor {_name}.Scalar")(partial(_binary, _name))
for _name in ("minimum", "maximum", "floor_divide"):
    reads(_name)(partial(_binary, _name))
reads("gt.Tensor gt.Scalar")(lambda out, first, second: _binary("lt", out, second, first))
reads("ge.Tensor ge.Scalar")(lambda out, first, second: _binary("le", out, second, first))
reads("rsub.Tensor rsub.Scalar")(lambda out, first, second, alpha: _binary("sub", out, second, first, alpha))
reads("isnan")(lambda out, input: _binary("ne", out, input, input))


@reads("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _div(out: Node, first: Any, second: Any, rounding: str | None = None) -> Node:
    require(rounding != "trunc" or not out.dtype.is_floating_point)
    dtype = torch.promote_types(_common_dtype(first, second), out.dtype)
    return apply("floor_divide" if rounding == "floor" else "div", out, dtype, first, second)


_POWERS = {2: Function.SQUARE, 0.5: Function.SQRT, -0.5: Function.RSQRT, -1: Function.RECIPROCAL}


@reads("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _pow(out: Node, base: Any, exponent: Any) -> Node:
    require(out.dtype.is_floating_point)
    if exponent == 3:
        return _binary("mul", out, activate(Function.SQUARE, out, base), base)
    return (
        activate(_POWERS[exponent], out, base) if exponent in _POWERS else _binary("pow", out, base, exponent)
    )


@reads("glu")
def _glu(out: Node, input: Node, dim: int) -> Node:
    dim %= input.rank
    first, second = (ir.narrow(input, dim, start, out.shape[dim]) for start in (0, out.shape[dim]))
    return ir.elementwise("mul", first, activate(Function.SIGMOID, out, second))


@reads("addcmul")
def _addcmul(out: Node, input: Node, first: Node, second: Node, value: Any) -> Node:
    return _binary(
        "add", out, input, ir.elementwise("mul", as_node(first, out.dtype), as_node(second, out.dtype)), value
    )


@reads("prelu")
def _prelu(out: Node, input: Node, weight: Node) -> Node:
    require(input.rank > 1)
    return apply("prelu", out, out.dtype, input, ir.reshape(weight, (*weight.shape, *[1] * (input.rank - 2))))


def _logical(op: str, is_bitwise: bool, out: Node, *operands: Any) -> Node:
    require(not is_bitwise or out.dtype is torch.bool)
    return apply(op, out, torch.bool, *operands)


for _name in ("and", "or", "not"):
    reads(f"logical_{_name}")(partial(_logical, _name, False))
    reads("bitwise_not" if _name == "not" else f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar")(
        partial(_logical, _name, True)
    )


@reads("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def _where(out: Node, condition: Node, first: Any, second: Any) -> Node:
    inputs = as_node(condition, torch.bool), as_node(first, out.dtype), as_node(second, out.dtype)
    return ir.make("where", inputs, out.shape, out.dtype)


@reads("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(out: Node, input: Node, mask: Node, value: Any) -> Node:
    return _where(out, mask, value, input)


@reads("_to_copy")
def _to(out: Node, input: Node, *options: Any) -> Node:
    return ir.cast(input, out.dtype)


def _filled(out: Node, value: Any) -> Node:
    return ir.expand(as_node(value, out.dtype), out.shape)


reads("zeros zeros_like new_zeros")(lambda out, *options: _filled(out, 0))
reads("ones ones_like new_ones")(lambda out, *options: _filled(out, 1))
reads("scalar_tensor")(lambda out, value, *options: _filled(out, value))
reads("full full_like fill.Scalar")(lambda out, like, value, *options: _filled(out, value))
reads("new_full")(lambda out, like, size, value, *options: _filled(out, value))


def _iota(out: Node, start: Any, step: Any) -> Node:
    require(all(isinstance(x, int | Polynomial) for x in (start, step)))
    return ir.cast(ir.make("iota", (), out.shape, torch.int64, start=start, step=step), out.dtype)


reads("arange")(lambda out, end, *options: _iota(out, 0, 1))
reads("arange.start")(lambda out, start, end, *options: _iota(out, start, 1))
reads("arange.start_step")(lambda out, start, end, step, *options: _iota(out, start, step))


def _triangle(is_lower: bool, out: Node, input: Node, diagonal: Any) -> Node:
    rows, columns = (
        ir.make("iota", (), (size,), torch.int64, start=start, step=1)
        for size, start in zip(out.shape[-2:], (diagonal, 0), strict=True)
    )
    rows = ir.reshape(rows, (*rows.shape, 1))
    return _where(out, ir.elementwise("le", *((columns, rows) if is_lower else (rows, columns))), input, 0)


reads("tril")(partial(_triangle, True))
reads("triu")(partial(_triangle, False))
