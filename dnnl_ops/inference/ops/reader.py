"""Reads the ATen calls behind one node of Dynamo's graph, and folds those that need only constants."""

from collections.abc import Iterable, Sequence
from operator import getitem
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference import ir
from dnnl_ops.inference.constants import Computed, evaluate
from dnnl_ops.inference.ops.table import READERS, constant_of, is_constant, require
from dnnl_ops.inference.sizes import Size, atom, is_static, nominal, product
from dnnl_ops.native import Declined
from dnnl_ops.torch_private import aten

_FOLDED_ELEMENTS = 1 << 16  # A constant may be this large, or 16 times what it is made from.


class Reader:
    def __init__(self) -> None:
        self._sizes: dict[Any, Size] = {}

    def size(self, number: Any) -> Size:
        if not isinstance(number, torch.SymInt):
            return number
        key = aten.raw_expression(number)
        if key not in self._sizes:
            expression = aten.expression_of(number)
            require(expression is not None, "a size depends on a tensor's values")
            self._sizes[key] = _polynomial(expression)
        return self._sizes[key]

    def typed(self, op: str, tensor: Tensor, **attributes: Any) -> ir.Node:
        """A node without inputs, of a fake tensor's type."""
        require(aten.is_plain(tensor), "plans hold only dense tensors on the CPU")
        return ir.make(op, (), tuple(map(self.size, tensor.shape)), tensor.dtype, **attributes)

    def read(self, calls: Iterable[aten.AtenCall], known: dict[int, tuple[Tensor, ir.Node]]) -> None:
        """Add what the calls make to `known`, which has the node for each fake tensor, by its id."""
        for call in calls:
            op = call.op
            for target in aten.written_by(call):
                require(target is call.result, "it changes a tensor in place")
                op = aten.out_of_place(op)
            nodes = self._read(op, call, known)
            if op is not call.op:  # Its other views are out of date.
                storage = aten.storage_of(call.result)
                for key in [key for key, (tensor, _) in known.items() if aten.storage_of(tensor) == storage]:
                    del known[key]
            for tensor, node in zip(_several(call.result), _several(nodes), strict=False):
                if node is not None:
                    known[id(tensor)] = tensor, node

    def _read(self, op: Any, call: aten.AtenCall, known: dict[int, tuple[Tensor, ir.Node]]) -> Any:
        tensors: list[ir.Node] = []

        def convert(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return tuple(map(convert, value))
            if not isinstance(value, Tensor):
                require(not isinstance(value, torch.SymFloat | torch.SymBool), "a number in it varies")
                return self.size(value)
            tensors.append(known[id(value)][1] if id(value) in known else _literal(value))
            return tensors[-1]

        arguments = convert(list(call.arguments.values()))
        results = _several(call.result)
        require(results and all(isinstance(x, Tensor) for x in results), "plans have no such step")
        outs = [self.typed("result", tensor) for tensor in results]
        out = outs[0] if isinstance(call.result, Tensor) else outs
        if op is call.op and _can_fold(op, tensors, arguments, outs):
            kwargs = {name: _as_constants(convert(value)) for name, value in call.kwargs.items()}
            whole = Computed(op, *_as_constants(convert(call.args)), **kwargs)
            if out is outs:
                return [_folded(Computed(getitem, whole, index), x) for index, x in enumerate(outs)]
            return _folded(whole, outs[0])
        require(op in READERS, "plans have no such step")
        return READERS[op](out, *arguments)


def _several(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _polynomial(expression: Any) -> Size:
    if expression.is_Integer:
        return int(expression)
    if expression.is_Add:
        return sum(map(_polynomial, expression.args))
    if expression.is_Mul and all(factor.is_integer for factor in expression.args):
        return product(map(_polynomial, expression.args))
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return product([_polynomial(expression.base)] * int(expression.exp))
    return atom(aten.source_of(expression))


def _literal(tensor: Tensor) -> ir.Node:
    """What `torch.tensor` makes of Python numbers."""
    if type(tensor) is not Tensor or not tensor.is_cpu:
        raise Declined("it reads a tensor that a plan does not hold")
    values = _as_constants(tensor.tolist())
    return ir.constant(
        Computed(torch.tensor, values, dtype=tensor.dtype, device="cpu"), tuple(tensor.shape), tensor.dtype
    )


def _can_fold(op: Any, tensors: list[ir.Node], arguments: tuple[Any, ...], outs: list[ir.Node]) -> bool:
    if op is torch.ops.aten.expand.default or not all(map(is_constant, tensors)) or not is_static(arguments):
        return False
    given, made = (sum(nominal(product(node.shape)) for node in nodes) for nodes in (tensors, outs))
    return made <= max(_FOLDED_ELEMENTS, 16 * given)


def _as_constants(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_as_constants, value))
    return constant_of(value) if isinstance(value, ir.Node) else value


def _folded(value: Computed, out: ir.Node) -> ir.Node:
    if not out.shape and not value.weights and not out.dtype.is_complex:
        return ir.scalar(evaluate(value).item(), out.dtype)
    return ir.constant(value, out.shape, out.dtype)
