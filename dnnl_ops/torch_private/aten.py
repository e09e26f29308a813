"""Sees the ATen calls that a function makes on fake tensors, and the sizes in them."""

import math
from collections.abc import Callable, Container, Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
SCOPE = {"math": math, "torch": torch}  # the names that `source_of` uses


class AtenCall(NamedTuple):
    op: OpOverload
    arguments: dict[str, Any]  # all of them, by the names in the op's schema
    result: Any
    args: tuple[Any, ...]  # as they were given
    kwargs: dict[str, Any]


class _Recorder(TorchDispatchMode):
    """Below autograd a mode sees composite ops whole, and can choose which of them to look into."""

    def __init__(
        self, whole: Container[Any], bodies: dict[Any, Any], see: Callable[[AtenCall], None]
    ) -> None:
        super().__init__()
        self._whole, self._bodies, self._see = whole, bodies, see

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __enter__(self) -> "_Recorder":
        """The inherited one also sets flags that every thread reads."""
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *error: Any) -> None:
        torch._C._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op.name().startswith("aten::sym_"):
            return op(*args, **kwargs)
        if op not in self._whole and (op in self._bodies or _is_composite(op)):
            with self, torch._C._AutoDispatchBelowADInplaceOrView(), enable_python_dispatcher():
                return self._bodies.get(op, op.decompose)(*args, **kwargs)
        result = op(*args, **kwargs)
        names, defaults = _signature(op)
        self._see(
            AtenCall(op, defaults | dict(zip(names, args, strict=False)) | kwargs, result, args, kwargs)
        )
        return result


def record_calls(
    function: Callable[[], Any],
    fake: Any,
    whole: Container[Any],
    bodies: dict[Any, Any],
    see: Callable[[AtenCall], None],
) -> Any:
    """Run the function on tensors like `fake`. Ops that are not `whole` are replaced by their `bodies`."""
    with (
        fake.fake_mode,
        fake.fake_mode.shape_env.suppress_guards(),  # Dynamo has made those that the sizes need.
        torch._C._AutoDispatchBelowADInplaceOrView(),
        enable_python_dispatcher(),
        _Recorder(whole, bodies, see),
    ):
        return function()


@cache
def _is_composite(op: OpOverload) -> bool:
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return has(op.name(), _COMPOSITE) and not has(op.name(), "CPU")


@cache
def _signature(op: OpOverload) -> tuple[list[str], dict[str, Any]]:
    arguments = op._schema.arguments
    return [x.name for x in arguments], {x.name: x.default_value for x in arguments}


def written_by(call: AtenCall) -> Iterator[Tensor]:
    """The tensors that a call changes. Norms update their statistics without a word in their schemas."""
    updates = call.arguments.get("training") or call.arguments.get("use_input_stats")
    for argument in call.op._schema.arguments:
        if (argument.alias_info and argument.alias_info.is_write) or (
            updates and argument.name.startswith("running_")
        ):
            value = call.arguments[argument.name]
            yield from (
                x for x in (value if isinstance(value, list | tuple) else [value]) if isinstance(x, Tensor)
            )


def out_of_place(op: OpOverload) -> Any:
    """`add.Tensor` for `add_.Tensor`."""
    name = op.overloadpacket.__name__.replace("__i", "__")
    packet = getattr(torch.ops.aten, name if name.endswith("__") else name.removesuffix("_"), None)
    return getattr(packet, op._overloadname, None)


def storage_of(tensor: Tensor) -> int:
    """The same for a fake tensor and its views."""
    return tensor.untyped_storage()._cdata


def is_plain(value: Any) -> bool:
    """Whether it stands for a dense CPU tensor, and not for a subclass or a transform's wrapper."""
    if type(value) is not torch._subclasses.FakeTensor or torch._C._functorch.is_functorch_wrapped_tensor(
        value
    ):
        return False
    return value.device.type == "cpu" and value.layout is torch.strided and not value.is_nested


def is_opaque(target: Any) -> bool:
    """Whether a node runs a graph of its own, such as an autograd Function's."""
    return isinstance(target, torch._ops.HigherOrderOperator)


def depends_on_data(values: list[Any]) -> bool:
    """Whether any of these tensors or numbers has a size or a value that the trace did not know."""
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

    return any(
        depends_on_data(list(x)) if isinstance(x, list | tuple) else has_free_unbacked_symbols(x)
        for x in values
        if isinstance(x, (list, tuple, Tensor, *SYMBOLIC))
    )


def raw_expression(number: Any) -> Any:
    return number.node._expr


def expression_of(number: Any) -> Any:
    """A symbolic number in sympy, with all that the guards say about it. None if it depends on data."""
    from torch.utils._sympy.functions import Min

    environment, expression = number.node.shape_env, number.node.expr
    if any(map(environment.is_unbacked_symint, expression.free_symbols)):
        return None
    # `x[:n]` has min(n, len(x)) elements, and a guard that makes that n does not simplify it.
    for bound in expression.atoms(Min):
        for guard in environment.guards:
            sides = [environment.replace(side) for side in guard.expr.args] if guard.expr.is_Equality else []
            if bound in sides:
                expression = expression.xreplace({bound: sides[sides[0] == bound]})
    return expression


def source_of(expression: Any) -> str:
    """Python for a sympy expression."""
    from torch.utils._sympy.printers import PythonPrinter

    return str(PythonPrinter().doprint(expression))
