"""Tells Dynamo which sizes are variables, and keeps it from guarding more of them than it must.

Its public marks are written on the user's tensors, and cannot free strides or stand in another size.
"""

from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dnnl_ops.torch_private.guards import Path, path_of

PATCHED = ("from_tensor", "create_symbol", "produce_guards_verbose", "evaluate_sym_node")


class Generality(NamedTuple):
    """How a trace sees an input."""

    shape: tuple[int, ...]  # the sizes to trace with
    varies: Sequence[bool]
    any_strides: bool = False  # Then it is traced as contiguous.
    shares_variables: bool = False  # with equal sizes of others. A cache's layers would else bring hundreds.


def generalize(output: Any, choose: Callable[[Path | None, Tensor], Generality]) -> None:
    """`output` is one trace's OutputGraph. Only objects of its own are changed."""
    from torch._dynamo.source import TensorProperty, TensorPropertySource
    from torch._dynamo.utils import get_current_node
    from torch.fx.experimental.symbolic_shapes import DimDynamic

    mode, environment = output.tracing_context.fake_mode, output.shape_env
    make_fake, make_symbol = mode.from_tensor, environment.create_symbol
    produce_guards, evaluate = environment.produce_guards_verbose, environment.evaluate_sym_node
    chosen: dict[Any, Generality] = {}
    by_dimension: dict[int, dict[int, Any]] = {}

    def from_tensor(tensor: Tensor, **options: Any) -> Any:
        context, source = options.get("symbolic_context"), options.get("source")
        if context is not None and source is not None and type(tensor) is Tensor and not tensor.requires_grad:
            shape, varies, any_strides, shares = chosen[source] = choose(path_of(source), tensor)
            variable = DimDynamic.DUCK if shares else DimDynamic.DYNAMIC
            context.dynamic_sizes[:] = [variable if each else DimDynamic.STATIC for each in varies]
            context.constraint_sizes[:] = [None] * tensor.ndim
            if any_strides:
                context.dynamic_strides[:] = [DimDynamic.INFER_STRIDE] * tensor.ndim
                context.constraint_strides[:] = [None] * tensor.ndim
                tensor = tensor.new_empty(shape)
            elif shape != tensor.shape:
                tensor = tensor.new_empty_strided(shape, tensor.stride())
            elif tensor._is_view():  # Its base would be guarded too.
                tensor = tensor.detach()
        return make_fake(tensor, **options)

    def create_symbol(value: Any, source: Any, *args: Any, **options: Any) -> Any:
        """A batch of 2 and a length of 2 must not share a variable."""
        shared = environment.val_to_var
        try:
            if (base := getattr(source, "base", None)) in chosen and chosen[base].shares_variables:
                environment.val_to_var = by_dimension.setdefault(source.idx, {})
            return make_symbol(value, source, *args, **options)
        finally:
            environment.val_to_var = shared

    def guard_sizes(fakes: Any, sources: Any, *args: Any, input_contexts: Any, **options: Any) -> Any:
        kept = []
        for fake, source, context in zip(fakes, sources, input_contexts, strict=True):
            if source in chosen and chosen[source].any_strides:
                sizes = (TensorPropertySource(source, TensorProperty.SIZE, dim) for dim in range(fake.ndim))
                kept += [(size, each, None) for size, each in zip(fake.shape, sizes, strict=True)]
            else:
                kept.append((fake, source, context))
        fakes, sources, contexts = ([each[part] for each in kept] for part in range(3))
        return produce_guards(fakes, sources, *args, input_contexts=contexts, **options)

    def evaluate_sym_node(node: Any, *args: Any, **options: Any) -> Any:
        if node.pytype is bool and node.hint is not None:
            if get_current_node() is not None and _excludes_only_ones(node):
                return bool(node.hint)
            latest = [x.meta.get("example_value") for x in islice(reversed(output.graph.nodes), 1)]
            if any(type(x) is torch.SymBool and x.node is node for x in latest) and _is_false_anyway(
                output.current_tx
            ):
                return True
        return evaluate(node, *args, **options)

    class Layouts(dict[Any, Any]):
        """What the guard on each tensor compares."""

        def __setitem__(self, source: Any, layout: Any) -> None:
            is_free = source in chosen and chosen[source].any_strides
            super().__setitem__(
                source, layout | {"stride": (None,) * len(layout["stride"])} if is_free else layout
            )

    output.input_source_to_sizes_strides = Layouts()
    mode.from_tensor, environment.create_symbol = from_tensor, create_symbol
    environment.produce_guards_verbose, environment.evaluate_sym_node = guard_sizes, evaluate_sym_node


def _excludes_only_ones(condition: Any) -> bool:
    """Whether an op has asked if it can take a shortcut for a size of 1, and has been told no.

    Its general way gives the right sizes for 1 too, so that needs no guard. Only `squeeze` differs.
    """
    import sympy

    guard = sympy.to_nnf(condition.expr if condition.hint else ~condition.expr, simplify=False)
    is_inequality = all(isinstance(part, sympy.Ne) for part in guard.atoms(sympy.Rel))
    ones = dict.fromkeys(guard.free_symbols, sympy.S.One)
    return is_inequality and bool(ones) and guard.xreplace(ones) == sympy.false


def _is_false_anyway(frame: Any) -> bool:
    """Whether the trace is at `length > 1 and ...`, where a local variable further on makes the whole False.

    Attention layers ask this to learn whether they are causal. A guard would keep a length of 1 out of
    encoders.
    """
    jump = frame.current_instruction
    if "JUMP" not in jump.opname or "IF_FALSE" not in jump.opname or not frame.instruction_pointer:
        return False
    value: Any = None
    for before, each in pairwise(frame.instructions[frame.instruction_pointer - 1 :]):
        if each is jump.target or (each.opname == jump.opname and each.target is jump.target):
            if value is not True or each is jump.target:
                return value is False
        elif each.opname in ("LOAD_FAST", "LOAD_FAST_BORROW") and each.argval in frame.symbolic_locals:
            variable = frame.symbolic_locals[each.argval].realize()
            if not (variable.is_python_constant() or variable.python_type() is torch.Tensor):
                return False
            value = variable.as_python_constant() if variable.is_python_constant() else variable
        elif each.opname == "IS_OP" and before.opname == "LOAD_CONST":
            value = (value is None) != bool(each.arg)
        elif (each.opname, each.argval) == ("LOAD_CONST", None) and before.opname.startswith("LOAD_FAST"):
            continue
        elif each.opname not in ("POP_TOP", "COPY", "TO_BOOL", "NOT_TAKEN"):
            return False
    return False
