"""Norms, softmax and reductions."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference import ir
from dnnl_ops.inference.constants import Computed
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.ops.elementwise import activate, apply
from dnnl_ops.inference.ops.table import constant_of, number, reads, require
from dnnl_ops.inference.ops.views import transpose
from dnnl_ops.inference.sizes import product
from dnnl_ops.native.elementwise import Function
from dnnl_ops.native.norm import Norm, Reducer


def _scale(weight: Tensor | None, variance: Tensor, epsilon: float) -> Tensor:
    return (1 if weight is None else weight.double()) / (variance.double() + epsilon).sqrt()


def _shift(bias: Tensor | None, mean: Tensor, scale: Tensor) -> Tensor:
    return (0 if bias is None else bias.double()) - mean * scale


@reads("batch_norm")
def _batch_norm(
    out: Node,
    input: Node,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: Any,
    eps: Any,
    _: Any,
) -> Node:
    require(not training and mean and variance, "it takes its statistics from the batch")
    scale = Computed(_scale, constant_of(weight), constant_of(variance), number(eps))
    shift = Computed(_shift, constant_of(bias), constant_of(mean), scale)
    return ir.make("affine", [input], out.shape, scale=scale, shift=shift)


def _learned(input: Node, weight: Node | None, bias: Node | None, eps: Any) -> dict[str, Any]:
    dtypes = {x.dtype for x in (weight, bias) if x is not None}
    require(dtypes <= {input.dtype} or (dtypes == {torch.float32} and input.dtype in ir.NARROW))
    return {"weight": constant_of(weight), "bias": constant_of(bias), "epsilon": number(eps)}


@reads("group_norm")
def _group_norm(out: Node, input: Node, groups: Any, weight: Any, bias: Any, eps: Any, _: Any = None) -> Node:
    return ir.make("group_norm", [input], out.shape, groups=groups, **_learned(input, weight, bias, eps))


@reads("instance_norm")
def _instance_norm(
    out: Node,
    input: Node,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    own: bool,
    momentum: Any,
    eps: Any,
    _: Any,
) -> Node:
    if own:
        return _group_norm(out, input, input.shape[1], weight, bias, eps)
    return _batch_norm(out, input, weight, bias, mean, variance, False, momentum, eps, _)


def _normalized(kind: Norm, input: Node, dims: int, weight: Any, bias: Any, eps: Any) -> Node:
    rows = ir.reshape(input, (*input.shape[:-dims], product(input.shape[-dims:])))
    return ir.reshape(
        ir.make("row_norm", [rows], rows.shape, kind=kind, **_learned(input, weight, bias, eps)), input.shape
    )


@reads("layer_norm")
def _layer_norm(out: Node, input: Node, shape: Any, weight: Any, bias: Any, eps: Any, _: Any) -> Node:
    return _normalized(Norm.LAYER, input, len(shape), weight, bias, eps)


@reads("rms_norm")
def _rms_norm(out: Node, input: Node, shape: Any, weight: Any, eps: Any) -> Node:
    return _normalized(
        Norm.RMS, input, len(shape), weight, None, torch.finfo(input.dtype).eps if eps is None else eps
    )


def _softmax(kind: Norm, out: Node, input: Node, dim: int, _: Any) -> Node:
    require(input.rank)
    rows = transpose(None, ir.cast(input, out.dtype), dim)
    return transpose(None, ir.make("row_norm", [rows], rows.shape, kind=kind), dim)


reads("_softmax")(partial(_softmax, Norm.SOFTMAX))
reads("_safe_softmax")(partial(_softmax, Norm.SAFE_SOFTMAX))
reads("_log_softmax")(partial(_softmax, Norm.LOG_SOFTMAX))


def reduce(kind: Reducer, out: Node, input: Node, dims: Any = None, *options: Any) -> Node:
    require(input.rank)
    require(kind not in (Reducer.ANY, Reducer.ALL) or (out.dtype is torch.bool and dims != ()))
    dims = sorted({dim % input.rank for dim in ([dims] if type(dims) is int else dims or range(input.rank))})
    if kind not in (Reducer.ANY, Reducer.ALL) and (
        input.dtype.is_floating_point or out.dtype is not torch.int64
    ):
        input = ir.cast(input, out.dtype)
    is_count = kind is Reducer.SUM and not input.dtype.is_floating_point
    shape = tuple(1 if dim in dims else size for dim, size in enumerate(input.shape))
    result = ir.make(
        "reduce", [input], shape, torch.int64 if is_count else out.dtype, kind=kind, dims=tuple(dims)
    )
    return ir.reshape(ir.cast(result, out.dtype), out.shape)


for _kind, _names in {
    Reducer.SUM: "sum.dim_IntList",
    Reducer.MEAN: "mean.dim",
    Reducer.MAX: "amax max",
    Reducer.MIN: "amin min",
    Reducer.ANY: "any any.dim any.dims",
    Reducer.ALL: "all all.dim all.dims",
}.items():
    reads(_names)(partial(reduce, _kind))
reads("sum")(lambda out, input, dtype: reduce(Reducer.SUM, out, input))
reads("mean")(lambda out, input, dtype: reduce(Reducer.MEAN, out, input))


reads("max.dim")(lambda outs, input, dim, keepdim: [reduce(Reducer.MAX, outs[0], input, dim), None])
reads("min.dim")(lambda outs, input, dim, keepdim: [reduce(Reducer.MIN, outs[0], input, dim), None])


@reads("linalg_vector_norm norm.ScalarOpt_dim")
def _norm(out: Node, input: Node, order: Any, dims: Any, *options: Any) -> Node:
    require(order == 2)
    return reduce(Reducer.L2_NORM, out, input, dims)


@reads("var.correction")
def _variance(out: Node, input: Node, dims: Any, correction: Any, keepdim: bool) -> Node:
    require(input.rank)
    dims = {dim % input.rank for dim in dims or range(input.rank)}
    kept = ir.make(
        "result", [input], tuple(1 if dim in dims else size for dim, size in enumerate(input.shape))
    )
    centred = ir.elementwise("sub", input, reduce(Reducer.MEAN, kept, input, dims))
    squares = reduce(Reducer.SUM, out, ir.elementwise("mul", centred, centred), dims)
    require(correction in (None, 0, 1))
    return apply(
        "div", out, out.dtype, squares, product(input.shape[dim] for dim in dims) - (correction != 0)
    )


@reads("std.correction")
def _deviation(out: Node, *args: Any) -> Node:
    return activate(Function.SQRT, out, _variance(out, *args))


@reads("cumsum")
def _cumsum(out: Node, input: Node, dim: int, dtype: Any) -> Node:
    require(input.rank)
    wide = out.dtype if out.dtype.is_floating_point else torch.int64
    source = ir.cast(input, out.dtype)
    return ir.cast(
        ir.make("cumsum", [source], out.shape, wide, kind=Reducer.CUMSUM, dims=(dim % input.rank,)), out.dtype
    )
