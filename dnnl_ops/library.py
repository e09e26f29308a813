"""The entrance for compiled graphs. Importing this module registers torch.ops.dnnl_ops.*."""

import re
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.entrances import aten, out
from dnnl_ops.entrances.autograd import pick
from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.geometry import Geometry, shaped_like
from dnnl_ops.problem.op import Op
from dnnl_ops.problem.ops import OPS
from dnnl_ops.torch_private.eager import uncompiled

_library = torch.library.Library("dnnl_ops", "DEF")
# Any input layout will do, so a compiler need not copy channels_last activations back before a pool.
_TAGS = (torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag)


def _define(*overloads: tuple[str, str, Any, Any]) -> None:
    """An op's overloads, each with its name, signature, kernel and fake kernel."""
    # All before any is looked up. Else torch frees its first handle on the op but leaves the handle's id in
    # TorchScript's table of builtins, where some later function would be taken for our op.
    for name, signature, _, _ in overloads:
        _library.define(name + signature, tags=_TAGS)
    for name, _, kernel, fake in overloads:
        for key in ("CPU", "PrivateUse1"):
            _library.impl(name, uncompiled(kernel), key)
        torch.library.register_fake(f"dnnl_ops::{name}", fake, lib=_library)


def _call(name: str, *args: Any) -> Any:
    return getattr(torch.ops.dnnl_ops, name).default(*args)


def _split(op: Op, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The operands and the other arguments, from all that follow the input."""
    return args[: len(op.operands)], args[len(op.operands) :]


def _check(op: Op, input: Tensor, args: tuple[Any, ...], indexed: bool) -> Geometry:
    try:
        return op.check(input, *_split(op, args), indexed)
    except InvalidCall as error:
        raise RuntimeError(f"{op.name}: {error}") from None


def _with_strides(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    """Stock's result, in just the strides that the fake kernel promised."""
    if tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _register_forward(op: Op, indexed: bool) -> None:
    name = f"{op.name}_with_indices" if indexed else op.name
    arguments = f"Tensor input, {op.schema.format(op.rank)}"

    def by_stock(input: Tensor, args: tuple[Any, ...]) -> Any:
        result = op.stock_forward(input, *_split(op, args), indexed)
        strides = _check(op, input, args, indexed).output_strides
        return (
            tuple(_with_strides(part, strides) for part in result)
            if indexed
            else _with_strides(result, strides)
        )

    def kernel(input: Tensor, *args: Any) -> Any:
        return aten.forward(op, input, *_split(op, args), indexed, (by_stock, (input, args)))

    def fake(input: Tensor, *args: Any) -> Any:
        checked = _check(op, input, args, indexed)
        output = input.new_empty_strided(checked.output_shape, checked.output_strides)
        return (
            (output, output.new_empty_strided(output.shape, output.stride(), dtype=torch.int64))
            if indexed
            else output
        )

    if op.operands:
        _define((name, f"({arguments}) -> Tensor", kernel, fake))
        return _differentiate_by_stock(op)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.args = inputs[1:]
        if op.follows_gradient:
            ctx.input_size = inputs[0].shape
        else:
            ctx.save_for_backward(inputs[0], *(output[1:] if indexed else ()))

    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        input, *indices = ctx.saved_tensors or (ctx.input_size,)
        if op.has_indices and not indexed:
            indices = [_call(f"{op.name}_with_indices", input.detach(), *ctx.args)[1]]
        result = _call(f"{op.name}_backward", grad, input, *ctx.args, *indices)
        return result, *[None] * (len(ctx.needs_input_grad) - 1)

    def kernel_out(input: Tensor, *args: Any, **outs: Tensor) -> Any:
        out.write_into(op, input, args, *outs.values())
        return tuple(outs.values()) if indexed else outs["out"]

    def fake_out(input: Tensor, *args: Any, **outs: Tensor) -> Any:
        for tensor, dtype in zip(outs.values(), (input.dtype, torch.int64), strict=False):
            out.prepare(tensor, dtype, input, _check(op, input, args, indexed))
        return tuple(outs.values()) if indexed else outs["out"]

    outs = (
        "Tensor(a!) out, Tensor(b!) indices) -> (Tensor(a!), Tensor(b!))"
        if indexed
        else "Tensor(a!) out) -> Tensor(a!)"
    )
    # Not tagged torch.Tag.out: Inductor would then call this form, with its lists of ints flattened.
    _define(
        (name, f"({arguments}) -> {'(Tensor, Tensor)' if indexed else 'Tensor'}", kernel, fake),
        (f"{name}.out", f"({arguments}, *, {outs}", kernel_out, fake_out),
    )
    torch.library.register_autograd(f"dnnl_ops::{name}", backward, setup_context=save, lib=_library)


def _differentiate_by_stock(op: Op) -> None:
    """For an op with operands. The compile backend lowers backward passes itself, and never comes here."""
    count = 1 + len(op.operands)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.geometry = _check(op, inputs[0], inputs[1:], False)
        ctx.save_for_backward(*inputs[:count])

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (input, *operands), wanted = ctx.saved_tensors, ctx.needs_input_grad
        gradients = op.stock_gradients(ctx.geometry, grad, input, operands, wanted[:count])
        return *gradients, *[None] * (len(wanted) - count)

    torch.library.register_autograd(f"dnnl_ops::{op.name}", backward, setup_context=save, lib=_library)


def _register_backward(op: Op) -> None:
    name, indexed = f"{op.name}_backward", op.has_indices
    arguments = re.sub(r"=[^,]*", "", op.schema.format(op.rank)) + (", Tensor indices" if indexed else "")

    def split(rest: tuple[Any, ...]) -> tuple[tuple[Any, ...], Tensor | None]:
        return (rest[:-1], rest[-1]) if indexed else (rest, None)

    def check(grad: Tensor, input: Tensor, args: tuple[Any, ...]) -> Geometry:
        checked = _check(op, input, args, indexed)
        if grad.shape != checked.output_shape:
            raise RuntimeError(f"{name}: the gradient has shape {grad.shape}, not {checked.output_shape}")
        return op.with_gradient(checked, grad.stride())

    def as_input(given: Any, grad: Tensor) -> Tensor:
        return shaped_like(given, grad) if op.follows_gradient else given

    def by_stock(grad: Tensor, input: Tensor, args: tuple[Any, ...], indices: Tensor | None) -> Tensor:
        checked = check(grad, input, args)
        return _with_strides(
            op.stock_backward(checked, grad, input, indices, _split(op, args)[0]), checked.gradient_strides
        )

    def kernel(grad: Tensor, given: Any, *rest: Any) -> Tensor:
        input, (args, indices) = as_input(given, grad), split(rest)
        operands, others = _split(op, args)
        return aten.backward(
            op, grad, input, others, indices, (by_stock, (grad, input, args, indices)), operands
        )

    def fake(grad: Tensor, given: Any, *rest: Any) -> Tensor:
        input = as_input(given, grad)
        return grad.new_empty_strided(input.shape, check(grad, input, split(rest)[0]).gradient_strides)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.args, indices = split(inputs[2:])
        ctx.save_for_backward(indices)

    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        result = pick(outer, ctx.saved_tensors[0], op.rank) if indexed else _call(op.name, outer, *ctx.args)
        flat = torch.zeros_like(outer) if not op.follows_gradient and ctx.needs_input_grad[1] else None
        return result, flat, *[None] * (len(ctx.needs_input_grad) - 2)

    given = "SymInt[] input_size" if op.follows_gradient else "Tensor input"
    _define((name, f"(Tensor grad_output, {given}, {arguments}) -> Tensor", kernel, fake))
    if not op.operands:
        torch.library.register_autograd(f"dnnl_ops::{name}", backward, setup_context=save, lib=_library)


for _op in (op for op in OPS.values() if op.schema):
    _register_forward(_op, indexed=False)
    if _op.has_indices:
        _register_forward(_op, indexed=True)
    _register_backward(_op)
