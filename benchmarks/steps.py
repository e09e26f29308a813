"""The steps that keep_memory.py and against_release.py have other processes run."""

from collections.abc import Callable
from typing import Any

import torch
from processes import Step
from torch import Tensor, nn

import dnnl_ops


def network(make: Callable[[], nn.Module], shape: tuple[int, ...], trains: bool, keeps_memory: bool) -> Step:
    if keeps_memory:
        dnnl_ops.keep_memory()
    model, input = make().train(trains), torch.randn(shape)

    def step() -> dict[str, Tensor]:
        model.zero_grad()
        with torch.set_grad_enabled(trains):
            output = model(input)
        if trains:
            output.square().mean().backward()
        return {"output": output.detach()}

    return step


def patched_call(op: str, shape: tuple[int, ...], kwargs: dict[str, Any], trains: bool) -> Step:
    dnnl_ops.patch()
    function, input = getattr(torch.nn.functional, op), torch.randn(shape, requires_grad=trains)
    indexed = kwargs.get("return_indices")

    def forward() -> Tensor:
        return function(input, **kwargs)[0] if indexed else function(input, **kwargs)

    if not trains:
        return lambda: {"output": forward()}
    gradient = torch.rand_like(forward())
    return lambda: {"gradient": torch.autograd.grad(forward(), input, gradient)[0]}


def installation() -> str:
    return f"dnnl-ops {dnnl_ops.__version__} in {dnnl_ops.__path__[0]}, torch {torch.__version__}"
