"""Judges a plan's first results against PyTorch's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# Of an element's own size plus a typical one's. Rounding in a deep network stays far below it, and a fault
# does not.
TOLERANCE = 1e-3
_SAMPLE = 4096
_FEW = 16
_PIECE = 1 << 18  # elements, so that comparing a large result takes little memory


def agree(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    return all(_is_close(*pair, tolerance) for pair in zip(actual, expected, strict=True))


def _is_close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if tolerance > TOLERANCE:
        return _is_near(actual, expected, tolerance)
    if not expected.is_floating_point():
        return torch.equal(actual, expected)
    ours, theirs = actual.reshape(-1), expected.reshape(-1)
    floor = tolerance * _typical(theirs) + 1e-30
    pieces = zip(ours.split(_PIECE), theirs.split(_PIECE), strict=True)
    return all(torch.allclose(*pair, rtol=tolerance, atol=floor, equal_nan=True) for pair in pieces)


def _is_near(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    """In less precision, single elements stray. So the error is taken as a share of the result's length."""
    error = length = 0.0
    for ours, theirs in zip(
        actual.reshape(-1).split(_PIECE), expected.reshape(-1).split(_PIECE), strict=True
    ):
        finite = theirs.isfinite()
        if not torch.equal(ours.isfinite(), finite):
            return False
        ours, theirs = ours.where(finite, 0).double(), theirs.where(finite, 0).double()
        error, length = error + float((ours - theirs).square().sum()), length + float(theirs.square().sum())
    # A few logits may all be near zero by chance.
    return error <= tolerance**2 * max(length, expected.numel() * (expected.numel() <= _FEW))


def _typical(values: Tensor) -> float:
    """The median of the distinct magnitudes, which a mask's fill value does not move."""
    for sample in (values[:: len(values) // _SAMPLE | 1], values):
        magnitudes = sample[sample.isfinite() & (sample != 0)].abs().unique()
        if len(magnitudes) > 16:
            break
    return float(magnitudes.median()) if len(magnitudes) else 0.0


def is_informative(tensors: Sequence[Tensor]) -> bool:
    """Constant input, as in a warm-up on zeros, hides most faults.

    A norm also turns its rounding into noise.
    """
    return any(not torch.equal(*torch.aminmax(tensor)) for tensor in tensors) or all(
        x.numel() == 1 for x in tensors
    )


def is_unstable(
    run: Callable[[Sequence[Any]], list[Tensor]],
    inputs: Sequence[Any],
    expected: Sequence[Tensor],
    tolerance: float,
) -> bool:
    """Whether rounding can explain a difference: then PyTorch disagrees with itself on nudged input."""
    if not all(
        tensor.isfinite().all() for tensor in expected
    ):  # Whether a sum overflows depends on its order.
        return True
    generator = torch.Generator().manual_seed(0)

    def nudged(value: Any) -> Any:
        if not isinstance(value, Tensor) or not value.is_floating_point():
            return value
        noise = torch.empty_like(value).uniform_(-8, 8, generator=generator)
        return value + value * noise * torch.finfo(value.dtype).eps

    return not agree(run([nudged(value) for value in inputs]), expected, tolerance / 2)
