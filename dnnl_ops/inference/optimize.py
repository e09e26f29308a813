"""`optimize`: a faster copy of a model for inference, with no compiler."""

from copy import copy, deepcopy
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import torch
from torch import nn

from dnnl_ops.inference.config import Config
from dnnl_ops.inference.forward import FastForward
from dnnl_ops.torch_private.modules import MODAL_LAYERS, hooks

Model = TypeVar("Model")
_ATOMS = (type(None), int, float, str, bytes, type, FunctionType, BuiltinFunctionType)


def optimize(model: Model, *, precision: str = "float32") -> Model:
    """A copy of an eval-mode model, of the same class and with the same `state_dict`, that infers faster.

    On its first call the copy captures its forward, and from then on runs its layers as native plans, with
    packed weights and fused norms and activations. It returns the layouts that the original would.

    An object that holds modules, such as a pipeline, gives a shallow copy that holds optimised ones.

    With a `precision` of "bfloat16" or "int8", each layer takes the fastest form that this allows. Inputs,
    outputs and the `state_dict` keep their dtypes.
    """
    config = Config(precision)
    if isinstance(model, nn.Module):
        _require_eval_mode(model)
        return _optimized_copy({"": model}, config)[""]  # type: ignore[return-value]
    attributes = (
        {} if isinstance(model, (*_ATOMS, MethodType, ModuleType)) else getattr(model, "__dict__", {})
    )
    modules = {name: value for name, value in attributes.items() if isinstance(value, nn.Module)}
    if not modules:
        raise TypeError(
            f"optimize needs a torch.nn.Module, or an object that holds one, not {type(model).__name__}"
        )
    for name, module in modules.items():
        _require_eval_mode(module, name)
    holder = copy(model)
    vars(holder).update(_optimized_copy(modules, config))
    return holder


def _require_eval_mode(model: nn.Module, prefix: str = "") -> None:
    """A wrapper may be in training mode, as long as no layer is that this changes."""
    training = {
        name: part for name, part in model.named_modules(prefix=prefix) if getattr(part, "training", False)
    }
    is_whole = len(training) == sum(1 for _ in model.modules())
    culprits = (
        [prefix] if is_whole else [name for name, part in training.items() if isinstance(part, MODAL_LAYERS)]
    )
    if culprits:
        culprit = f"its submodule {culprits[0]!r}" if culprits[0] else "this one"
        raise ValueError(
            f"optimize needs a model in eval mode, and {culprit} is in training mode: call model.eval() first"
        )


def _optimized_copy(modules: dict[str, nn.Module], config: Config) -> dict[str, nn.Module]:
    """They are copied together, so that they share what they did before."""
    together = nn.ModuleList(modules.values())
    with torch.inference_mode(False), torch.no_grad():
        together = deepcopy(together, _copy_exceptions(together))
    for parameter in together.parameters():
        parameter.requires_grad = False
    for module in together.modules():
        FastForward.install(module, config, any(module is whole for whole in together))
    return dict(zip(modules, together, strict=True))


def _copy_exceptions(model: nn.Module) -> dict[int, Any]:
    """`deepcopy`'s memo, filled in for what it would refuse or get wrong."""
    modules = {id(module): module for module in model.modules()}
    memo: dict[int, Any] = {}
    for module in modules.values():
        for hook in hooks(module):
            # A copied hook would report to a copy of its owner, unless that owner is part of the model.
            owners = [hook, getattr(hook, "__self__", None), *getattr(hook, "args", ())]
            if not any(id(owner) in modules for owner in owners):
                memo[id(hook)] = hook
    seen: dict[int, Any] = {}
    waiting: list[Any] = [model]
    while waiting:
        value = waiting.pop()
        if isinstance(value, _ATOMS) or id(value) in seen or id(value) in memo:
            continue
        seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            if not value.is_leaf:  # such as the weight that pruning or `weight_norm` leaves
                memo[id(value)] = value.detach().clone()
        elif isinstance(value, dict | list | tuple | set):
            waiting += value.values() if isinstance(value, dict) else value
        elif isinstance(value, MethodType):
            waiting.append(value.__self__)
        elif isinstance(value, nn.Module) or _can_be_copied(value):
            waiting += getattr(value, "__dict__", {}).values()
        else:  # A lock, a file or a connection is shared.
            memo[id(value)] = value
    return memo


def _can_be_copied(value: Any) -> bool:
    try:
        return hasattr(type(value), "__deepcopy__") or bool(value.__reduce_ex__(4))
    except Exception:  # Each type refuses in its own way.
        return False
