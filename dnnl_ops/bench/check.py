"""Is a result stock's answer?

Maxima, padding, nearest resampling and indices must be equal. A sum of n terms must lie within
(4 + sqrt(n)) * eps * the sum of their magnitudes of the exact sum, plus one rounding to the result's dtype.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dnnl_ops.bench.case import Outcome, Tensors
from dnnl_ops.bench.workloads import Workload

# Of the largest magnitude in the output: for a whole model, and for a peer's filter or resampling.
MODEL_TOLERANCE = 1e-3
# The most that the magnitudes of a cubic interpolation's weights add up to, in two dimensions.
CUBIC_WEIGHTS = 2


class Mismatch(Exception):
    """A result that is not stock's answer."""


class Reference:
    """Stock's answer for one workload on given tensors. Make and use it with the patch off."""

    def __init__(self, workload: Workload, tensors: Tensors) -> None:
        self._dtype = dtype = tensors.input.dtype
        self._stock = tensors.step(workload.bound(dtype))
        self._value_error: Tensor | None = None
        self._gradient_error: Tensor | None = None
        # In float64, stock's filters take gigabytes, and its resampling rounds coordinates in another way.
        self._weighted = workload.family in ("filters", "resampling")
        if workload.quantized:
            self._expected = Outcome.of(self._stock())
            return
        self._summed_in = torch.promote_types(dtype, torch.float32)
        wide = self._summed_in if self._weighted else torch.float64

        def run(tensors: Tensors, convert: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Outcome:
            function = workload.bound(dtype, lambda tensor: convert(tensor).to(wide))
            return Outcome.of(tensors.map(lambda tensor: tensor.to(wide)).step(function)())

        self._expected = run(tensors)
        sums = _terms_in_output(workload) > 1
        if not sums and tensors.output_gradient is None:
            return
        absolute = tensors.map(torch.abs)
        if not sums:  # The input chooses the elements that a maximum's gradient goes to.
            absolute = Tensors(tensors.input, absolute.output_gradient)
        if workload.family == "resampling":
            magnitude = _resampled_magnitudes(workload, absolute, self._expected)
        else:
            magnitude = run(absolute, torch.abs)
        if sums:
            self._value_error = self._sum_error(magnitude.values, _terms_in_output(workload))
        if magnitude.gradient is not None:
            self._gradient_error = self._sum_error(magnitude.gradient, _terms_in_gradient(workload))

    def _sum_error(self, magnitude: Tensor, terms: int) -> Tensor:
        inexact_sums = 2 if self._weighted else 1  # The reference is one too, unless it is in float64.
        return magnitude.abs_().mul_(inexact_sums * (4 + math.sqrt(terms)) * torch.finfo(self._summed_in).eps)

    def check_peer(self, actual: Outcome) -> None:
        """A peer may choose its strides, and how it rounds weights and coordinates."""
        if self._weighted:
            check_model(actual, self._expected)
        else:
            self.check(actual, strides=False)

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
            _compare_elements(name, got, expected, error)

    def _is_stocks_own(self, actual: Outcome) -> bool:
        try:
            stock = Outcome.of(self._stock())
            torch.testing.assert_close(actual, stock, rtol=0, atol=0, equal_nan=True, check_stride=True)
        except (AssertionError, TypeError, RuntimeError):  # The last: stock has no kernel for this dtype.
            return False
        return True


def _strides(tensor: Tensor) -> list[int]:
    """The strides that say where elements lie: that of an axis of size 1 is never used."""
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _compare_elements(name: str, got: Tensor, expected: Tensor, error: Tensor | None) -> None:
    if got.is_quantized:
        got, expected = got.dequantize(), expected.dequantize()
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
            f"{name}: {int(wrong.sum())} of {got.numel()} elements differ; "
            f"at {list(first)}: {got[first].item()!r}, stock gives {expected[first].item()!r}"
        )


def _resampled_magnitudes(workload: Workload, absolute: Tensors, expected: Outcome) -> Outcome:
    """Bounds from the largest element, since stock cannot be asked for the magnitudes of its weights."""
    input, gradient = absolute.map(lambda tensor: tensor.max().to(expected.values.dtype))
    weights = workload.rank + 1 if workload.kind == "affine_grid" else CUBIC_WEIGHTS
    if gradient is None or expected.gradient is None:
        return Outcome(input * weights)
    outputs_of_element = math.ceil(expected.values.numel() / expected.gradient.numel())
    return Outcome(input * weights, None, expected.gradient.abs().max() + gradient * outputs_of_element)


def _terms_in_output(workload: Workload) -> int:
    """How many terms an element of the output sums, or 1 where it is a copy."""
    match workload.kind:
        case "adaptive_avg_pool":
            return max(2, math.prod(_adaptive_span(size, windows) for size, windows in workload.axes))
        case "avg_pool":
            return max(2, math.prod(workload.kernel))
        case "conv":
            return 1 + math.prod(workload.kwargs["weight"]["shape"][1:])
        case "affine_grid":
            return workload.rank + 1
        case "interpolate" if not workload.kwargs.get("mode", "nearest").startswith("nearest"):
            return math.prod(4 * math.ceil(size / outputs) for size, outputs in workload.axes)
        case "grid_sample" if workload.kwargs.get("mode") != "nearest":
            return 4**workload.rank
    return 1


def _terms_in_gradient(workload: Workload) -> int:
    """How many terms an element of the input's gradient sums."""
    if workload.kind == "pad":
        sides = workload.kwargs["pad"]
        if workload.kwargs["mode"] == "replicate":
            return math.prod(1 + max(0, *pair) for pair in zip(sides[::2], sides[1::2], strict=True))
        return 3**workload.rank  # Itself, and an image on each side.
    if workload.family == "resampling":
        return 4**workload.rank * math.ceil(math.prod(workload.output_shape) / math.prod(workload.shape))
    if workload.kind == "conv":
        outputs, _, *kernel = workload.kwargs["weight"]["shape"]
        return outputs // workload.kwargs.get("groups", 1) * math.prod(kernel)
    if workload.kind.startswith("adaptive"):
        return math.prod(_adaptive_span(windows, size) for size, windows in workload.axes)
    axes = zip(workload.kernel, workload.stride, workload.per_axis("dilation", 1), strict=True)
    return math.prod(min(k, math.ceil(((k - 1) * dilation + 1) / stride)) for k, stride, dilation in axes)


def _adaptive_span(size: int, parts: int) -> int:
    """The most of `size` elements that one of `parts` equal intervals touches."""
    return -((math.gcd(size, parts) - parts - size) // parts)


def check_model(actual: Outcome, expected: Outcome) -> None:
    """Raise `Mismatch` if a whole model's output or gradient differs by more than rounding explains."""
    for name, got, wanted in zip(Outcome._fields, actual, expected, strict=True):
        if wanted is None:
            continue
        if got is None or got.shape != wanted.shape:
            raise Mismatch(f"{name}: missing, or not of shape {list(wanted.shape)}")
        _compare_elements(name, got, wanted, MODEL_TOLERANCE * wanted.abs().max())
