"""Stock's answer to a single call, and how far a result may be from it.

Maxima, padding, nearest resampling and indices must be equal. A sum of n terms must lie within
(4 + sqrt(n)) * eps * the sum of their magnitudes of the exact sum, plus one rounding to the result's dtype.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dnnl_ops.bench.case import Outcome, Tensors
from dnnl_ops.bench.workloads import Workload
from dnnl_ops.measure.answers import MODEL_TOLERANCE, Answer, Exact, Mismatch, check

# The most that the magnitudes of a cubic interpolation's weights add up to, in two dimensions.
CUBIC_WEIGHTS = 2


class Reference:
    """Stock's answer for one workload on given tensors. Make and use it with the patch off."""

    def __init__(self, workload: Workload, tensors: Tensors) -> None:
        self._dtype = dtype = tensors.input.dtype
        self._stock = tensors.step(workload.bound(dtype))
        self._errors: dict[str, Tensor] = {}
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
            self._errors["values"] = self._sum_error(magnitude.values, _terms_in_output(workload))
        if magnitude.gradient is not None:
            self._errors["gradient"] = self._sum_error(magnitude.gradient, _terms_in_gradient(workload))

    def _sum_error(self, magnitude: Tensor, terms: int) -> Tensor:
        inexact_sums = 2 if self._weighted else 1  # The reference is one too, unless it is in float64.
        return magnitude.abs_().mul_(inexact_sums * (4 + math.sqrt(terms)) * torch.finfo(self._summed_in).eps)

    def check_peer(self, actual: Outcome) -> None:
        """A peer may choose its strides, and how it rounds weights and coordinates."""
        if self._weighted:
            wide = Answer({name: part.to(self._summed_in) for name, part in actual.answer().items()})
            check(wide, self._expected.answer(), MODEL_TOLERANCE)
        else:
            self.check(actual, strides=False)

    def check(self, actual: Outcome, *, strides: bool = True) -> None:
        """Raise `Mismatch` unless `actual` is within the bounds, or is exactly what stock returns."""
        exact = Answer(
            (name, Exact(part, torch.int64 if name == "indices" else self._dtype, self._errors.get(name)))
            for name, part in self._expected.answer().items()
        )
        try:
            check(actual.answer(), exact, strides=strides)
        except Mismatch as mismatch:
            try:  # Stock's own 16-bit sums exceed the bounds, and a call may be handed to stock.
                own = Outcome.of(self._stock()).answer()
                check(actual.answer(), Answer({k: Exact(x, x.dtype) for k, x in own.items()}), strides=True)
            except (Mismatch, RuntimeError):  # The last: stock has no kernel for this dtype.
                raise mismatch from None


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
