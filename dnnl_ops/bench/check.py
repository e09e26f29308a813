"""Is a result stock's answer? The reference is stock torch in float64.

Maxima, padding and indices must be equal. A sum of n cells, in an average or a gradient, must lie within
(4 + sqrt(n)) * eps * the same sum of magnitudes, plus one rounding to the result's dtype.
"""

import math

import torch

from dnnl_ops.bench.case import Outcome, Tensors
from dnnl_ops.bench.workloads import Workload

# Of the largest magnitude in a whole model's output.
MODEL_TOLERANCE = 1e-3


class Mismatch(Exception):
    """A result that is not stock's answer."""


class Reference:
    """Stock's answer for one workload on given tensors. Make and use it with the patch off."""

    def __init__(self, workload: Workload, tensors: Tensors) -> None:
        self._stock = tensors.step(workload)
        self._dtype = tensors.input.dtype
        exact = tensors.map(torch.Tensor.double)
        self._expected = Outcome.of(exact.step(workload)())
        self._value_error: torch.Tensor | None = None
        self._gradient_error: torch.Tensor | None = None

        averages = "avg" in workload.family
        if not averages and exact.output_gradient is None:
            return
        absolute = exact.map(torch.abs)
        if not averages:  # The input chooses the cells that a maximum's gradient goes to.
            absolute = Tensors(exact.input, absolute.output_gradient)
        magnitude = Outcome.of(absolute.step(workload)())
        if averages:
            self._value_error = self._sum_error(magnitude.values, _cells_in_window(workload))
        if magnitude.gradient is not None:
            self._gradient_error = self._sum_error(magnitude.gradient, _windows_on_cell(workload))

    def _sum_error(self, magnitude: torch.Tensor, cells: int) -> torch.Tensor:
        eps = torch.finfo(torch.promote_types(self._dtype, torch.float32)).eps
        return magnitude.abs_().mul_((4 + math.sqrt(cells)) * eps)

    def check(self, actual: Outcome, *, strides: bool = True) -> None:
        """Raise `Mismatch` unless `actual` is within the bounds, or is exactly what stock returns."""
        try:
            self._compare(actual, strides)
        except Mismatch:
            # Stock's own 16-bit sums exceed the bounds, and a call may be handed to stock.
            if not self._is_stocks_own(actual):
                raise

    def _compare(self, actual: Outcome, strides: bool) -> None:
        errors = (self._value_error, None, self._gradient_error)
        dtypes = (self._dtype, torch.int64, self._dtype)
        parts = zip(Outcome._fields, actual, self._expected, dtypes, errors, strict=True)
        for name, got, expected, dtype, error in parts:
            if got is None or expected is None:
                if got is not expected:
                    raise Mismatch(f"{name}: {'missing' if got is None else 'not asked for'}")
                continue
            if got.shape != expected.shape:
                raise Mismatch(f"{name}: shape {list(got.shape)}, stock's is {list(expected.shape)}")
            if got.dtype != dtype:
                raise Mismatch(f"{name}: dtype {got.dtype}, stock's is {dtype}")
            if strides and _strides(got) != _strides(expected):
                raise Mismatch(f"{name}: strides {got.stride()}, stock's are {expected.stride()}")
            _compare_cells(name, got, expected, error)

    def _is_stocks_own(self, actual: Outcome) -> bool:
        try:
            stock = Outcome.of(self._stock())
            torch.testing.assert_close(actual, stock, rtol=0, atol=0, equal_nan=True, check_stride=True)
        except (AssertionError, TypeError, RuntimeError):  # The last: stock has no kernel for this dtype.
            return False
        return True


def _strides(tensor: torch.Tensor) -> list[int]:
    """The strides that say where cells lie: that of an axis of size 1 is never used."""
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _compare_cells(name: str, got: torch.Tensor, expected: torch.Tensor, error: torch.Tensor | None) -> None:
    right = (got == expected.to(got.dtype)) | (got.isnan() & expected.isnan())
    if error is not None:
        info = torch.finfo(got.dtype)
        rounding = expected.abs().add_(error).clamp_(min=info.tiny).mul_(info.eps / 2)
        close = (got - expected).abs_() <= rounding.add_(error)
        right |= close & (error > 0) & expected.isfinite()
    if not right.all():
        wrong = (~right).flatten()
        first = tuple(int(i) for i in torch.unravel_index(wrong.byte().argmax(), got.shape))
        raise Mismatch(
            f"{name}: {int(wrong.sum())} of {got.numel()} cells differ; "
            f"at {list(first)}: {got[first].item()!r}, stock gives {expected[first].item()!r}"
        )


def _cells_in_window(workload: Workload) -> int:
    if workload.family.startswith("adaptive"):
        return math.prod(_adaptive_span(size, windows) for size, windows in workload.axes)
    return math.prod(workload.kernel)


def _windows_on_cell(workload: Workload) -> int:
    if workload.family == "pad":
        return 3**workload.rank  # Itself, and a mirror image on each side.
    if workload.family.startswith("adaptive"):
        return math.prod(_adaptive_span(windows, size) for size, windows in workload.axes)
    axes = zip(workload.kernel, workload.stride, workload.per_axis("dilation", 1), strict=True)
    return math.prod(min(k, math.ceil(((k - 1) * dilation + 1) / stride)) for k, stride, dilation in axes)


def _adaptive_span(size: int, parts: int) -> int:
    """The most of `size` cells that one of `parts` equal intervals touches."""
    return -((math.gcd(size, parts) - parts - size) // parts)


def check_model(actual: Outcome, expected: Outcome) -> None:
    """Raise `Mismatch` if a whole model's output or gradient differs by more than rounding explains."""
    for name, got, wanted in zip(Outcome._fields, actual, expected, strict=True):
        if wanted is None:
            continue
        if got is None or got.shape != wanted.shape:
            raise Mismatch(f"{name}: missing, or not of shape {list(wanted.shape)}")
        _compare_cells(name, got, wanted, MODEL_TOLERANCE * wanted.abs().max())
