"""What keeps a forward from being captured, as far as its arguments and its modules show."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dnnl_ops.inference.capture import encoders
from dnnl_ops.inference.ir import NARROW
from dnnl_ops.inference.weights import is_plain
from dnnl_ops.native import Declined
from dnnl_ops.torch_private.modules import MODAL_LAYERS, hooks


def kind_of(value: Any) -> Any:
    """What a forward's fate may depend on, short of sizes and numbers."""
    kind = type(value)
    if kind is Tensor:
        if not value.is_cpu or value.layout is not torch.strided or value.is_nested:
            raise Declined("an argument is not a dense tensor on the CPU")
        if value.requires_grad and torch.is_grad_enabled():
            raise Declined("an argument needs a gradient")
        return value.ndim, value.dtype
    if kind is tuple or kind is list:
        return tuple(map(kind_of, value))
    if kind is dict:
        return tuple(zip(value, map(kind_of, value.values()), strict=True))
    if isinstance(value, Tensor):
        raise Declined(f"an argument is a {kind.__name__}")
    return value if kind is bool else kind


class WhollyDeclined(Declined):
    """The module's parts are not worth a capture either."""


class Obstacle(NamedTuple):
    reason: Callable[[], str]  # It gives "" once the obstacle is gone.
    kind: type[Declined] = Declined


def find_obstacle(module: nn.Module) -> Obstacle | None:
    for name, part in module.named_modules():
        if encoders.would_differ(part):
            return Obstacle(lambda: "a subclass of nn.TransformerEncoder in it may use nested tensors")
        if name and _must_be_called(name, part):
            return Obstacle(partial(_must_be_called, name, part))
    if (
        torch.is_grad_enabled()
        and (weight := next((x for x in module.parameters() if x.requires_grad), None)) is not None
    ):
        return Obstacle(
            lambda: "a parameter needs a gradient" * (torch.is_grad_enabled() and weight.requires_grad)
        )
    # A trace of such a model takes seconds, and finds no pooling or padding either.
    parts = [
        part for part in module.modules() if not isinstance(part, nn.Embedding) and _matrix(part) is not None
    ]
    if parts and all(_has_no_step(part) for part in parts):
        return Obstacle(partial(_has_no_step, parts[0]), WhollyDeclined)
    return None


def _must_be_called(name: str, module: nn.Module) -> str:
    if isinstance(module, torch.jit.ScriptModule):
        return f"its submodule {name!r} is scripted"
    if module.training and isinstance(module, MODAL_LAYERS):
        return f"its submodule {name!r} is in training mode"
    return ""


def find_hook(module: nn.Module) -> Callable[[], str] | None:
    """A function that names a submodule for as long as that has a hook."""
    for name, part in module.named_modules():
        if name and hooks(part):
            return lambda: f"its submodule {name!r} has a forward hook" * bool(hooks(part))
    return None


def _matrix(module: nn.Module) -> Any:
    """A layer's weight. That of a layer which torch has quantized is a method."""
    if callable(getattr(type(module), "weight", None)):
        return module.weight
    return next((weight for weight in module.parameters(recurse=False) if weight.ndim > 1), None)


def _has_no_step(module: nn.Module) -> str:
    weight = _matrix(module)
    if weight is not None and type(weight) is not nn.Parameter:
        return "its weights are quantized by another library, or of a tensor subclass"
    if weight is None or (is_plain(weight) and (weight.dtype in (torch.float32, *NARROW) or weight.ndim > 3)):
        return ""
    return f"its weights are {weight.dtype} on {weight.device.type}, which plans do not hold"
