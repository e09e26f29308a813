"""`optimize`: a faster copy of a model for inference, with no compiler."""

from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import nn

from dnnl_ops.compile.inference.forward import FastForward
from dnnl_ops.torch_private.modules import hooks

Model = TypeVar("Model", bound=nn.Module)


def optimize(model: Model) -> Model:
    """A copy of an eval-mode model, of the same class and with the same `state_dict`, that infers faster.

    On its first call the copy folds batch norms and activations into its convolutions, packs their
    weights, and switches to channels_last inside and to our pooling. It returns the layouts that the
    original would. Modules that carry hooks or cannot be traced run as they did.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize needs a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        if getattr(module, "training", False):
            culprit = f"its submodule {name!r}" if name else "this one"
            raise ValueError(
                f"optimize needs a model in eval mode, and {culprit} is in training mode: "
                "call model.eval() first"
            )
    with torch.inference_mode(False), torch.no_grad():
        copy = deepcopy(model, _copy_exceptions(model))
    for parameter in copy.parameters():
        parameter.requires_grad = False
    for module in copy.modules():
        FastForward.install(module)
    return copy


def _copy_exceptions(model: nn.Module) -> dict[int, Any]:
    """`deepcopy`'s memo, filled in for what it would get wrong."""
    modules = {id(module): module for module in model.modules()}
    memo: dict[int, Any] = {}
    for module in modules.values():
        for hook in hooks(module):
            # A copied hook would report to a copy of its owner, unless that owner is part of the model.
            owners = [hook, getattr(hook, "__self__", None), *getattr(hook, "args", ())]
            if not any(id(owner) in modules for owner in owners):
                memo[id(hook)] = hook
        for value in vars(module).values():
            # It refuses a computed tensor, such as the weight that pruning or `weight_norm` leaves.
            if isinstance(value, torch.Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    return memo
