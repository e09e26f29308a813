"""The trials of `selfcheck`. Each imports what it tries, since that may fail too."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def _numbers(*shape: int) -> torch.Tensor:
    """They draw on no generator."""
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device="cpu").sin().view(shape)


def single_ops() -> None:
    from dnnl_ops.entrances.patching import patch
    from dnnl_ops.routing.settings import options

    def answers() -> list[torch.Tensor]:
        functional, image = nn.functional, _numbers(2, 4, 8, 8).requires_grad_()
        result = functional.conv2d(functional.pad(image, (1, 1, 1, 1), "reflect"), _numbers(4, 4, 3, 3))
        result = functional.interpolate(functional.max_pool2d(result, 2), scale_factor=2, mode="bilinear")
        negated = torch.complex(image, image).detach().conj().imag  # Its memory holds the other sign.
        return [result, *torch.autograd.grad(result.square().sum(), image), functional.avg_pool2d(negated, 2)]

    expected = answers()
    for level in ("functional", "aten"):
        with patch(level), options(engine="simd", strict=True):
            _require_same(answers(), expected)


def whole_networks() -> None:
    from dnnl_ops.inference.optimize import optimize
    from dnnl_ops.routing.report import record
    from dnnl_ops.routing.settings import options

    layer = nn.Linear(64, 64, bias=False, device="meta")
    layer.weight = nn.Parameter(_numbers(64, 64))
    model = nn.Sequential(layer, nn.LeakyReLU()).eval()
    fast = optimize(model)
    changes: list[Callable[[Any], object]] = [
        lambda each: None,
        lambda each: each[0].weight.data.neg_(),
        lambda each: setattr(each[1], "negative_slope", 0.5),
    ]
    with torch.no_grad(), options(strict=True), record() as report:
        for rows, change in enumerate(changes, 2):
            change(model), change(fast)
            _require_same([fast(_numbers(rows, 64))], [model(_numbers(rows, 64))])
    for row in report.rows:
        if row.reason.startswith("Dynamo"):
            raise RuntimeError(row.reason)


def the_device() -> None:
    from dnnl_ops.dpcpp import device

    image = _numbers(2, 4, 8, 8)
    _require_same([torch.max_pool2d(image.to(device()) + 1, 2).cpu()], [torch.max_pool2d(image + 1, 2)])


def _require_same(actual: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    for ours, stocks in zip(actual, expected, strict=True):
        if ours.shape != stocks.shape or not (ours - stocks).abs().max() <= 1e-4 * stocks.abs().max():
            raise RuntimeError("a trial gave another answer than PyTorch's")
