"""Checks `optimize` on the models of torchvision, timm, MONAI and transformers, with random weights."""

from contextlib import redirect_stdout
from typing import Any

import torch
import typer
import verdicts
from torch import nn
from zoo_models import LEAST_PLANNED, MODELS, Model

import dnnl_ops


def build(model: Model) -> nn.Module:
    torch.manual_seed(0)
    with redirect_stdout(None):
        module = model.make()
    # With batch norm's initial statistics, the signal dies out or explodes.
    module.eval()
    norms: list[Any] = [part for part in module.modules() if getattr(part, "running_mean", None) is not None]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        module(model.input(4))
    for norm in norms:
        norm.running_var += 0.2 * norm.running_var.mean()  # So few samples leave some variances near zero.
    return module.eval()


def check(name: str) -> str:
    module = build(MODELS[name])
    fast = dnnl_ops.optimize(module)
    inputs = [MODELS[name].input(batch) for batch in (2, 3)]
    expected = list(map(module, inputs))
    assert type(fast(inputs[0])) is type(expected[0]), "the output has another type"
    return verdicts.same_and_planned(lambda: list(map(fast, inputs)), expected, LEAST_PLANNED.get(name, 0.95))


def main(text: verdicts.Filter = None) -> None:
    """Every output must have stock's values and strides, and each model its share of layers in plans."""
    verdicts.check_each(MODELS, check, text)


if __name__ == "__main__":
    typer.run(main)
