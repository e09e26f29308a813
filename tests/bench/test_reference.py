import math

import pytest
import torch

from dnnl_ops.bench.case import CHANNELS_LAST, NCHW, TRAINING, Case, Outcome, Tensors
from dnnl_ops.bench.reference import Reference, _adaptive_span
from dnnl_ops.bench.workloads import Workload
from dnnl_ops.measure.answers import Mismatch

SHAPE = (2, 3, 9, 11)
MAX = Workload("max", "max_pool2d", SHAPE, {"kernel_size": 3, "stride": 2, "return_indices": True})
AVERAGE = Workload("average", "avg_pool2d", SHAPE, {"kernel_size": 3, "stride": 1, "divisor_override": -2})
ADAPTIVE = Workload("adaptive", "adaptive_avg_pool2d", SHAPE, {"output_size": [4, 13]})
PAD = Workload("pad", "pad", SHAPE, {"pad": [2, 1, 3, -1], "mode": "reflect"})
WEIGHT = {"shape": [6, 1, 3, 2]}
FILTER = Workload("filter", "conv2d", SHAPE, {"weight": WEIGHT, "bias": {"shape": [6]}, "groups": 3})
RESIZE = Workload("resize", "interpolate", SHAPE, {"scale_factor": 2, "mode": "bicubic"})
NEAREST = Workload("nearest", "interpolate", SHAPE, {"size": [4, 20]})
WARP = Workload("warp", "grid_sample", SHAPE, {"grid": {"shape": [2, 5, 6, 2]}, "align_corners": True})


def exact(workload, tensors):
    """Stock's float64 answer, rounded once: right, and not stock's own bits."""
    parts = Outcome.of(
        tensors.map(torch.Tensor.double).step(workload.bound(tensors.input.dtype, torch.Tensor.double))()
    )
    dtype = tensors.input.dtype
    return Outcome(
        *(part.to(dtype) if part is not None and part.is_floating_point() else part for part in parts)
    )


@pytest.mark.parametrize("workload", [MAX, AVERAGE, ADAPTIVE, PAD], ids=lambda workload: workload.name)
@pytest.mark.parametrize("layout", [NCHW, CHANNELS_LAST])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_accepts_the_exact_answer_and_stocks_own_but_not_a_gradient_that_is_off(workload, layout, dtype):
    tensors = Case(workload, layout, TRAINING, dtype).tensors()
    reference, answer = Reference(workload, tensors), exact(workload, tensors)
    reference.check(answer)
    reference.check(Outcome.of(tensors.step(workload.bound(dtype))()))
    with pytest.raises(Mismatch, match="of gradient differ"):
        reference.check(answer._replace(gradient=answer.gradient * (1 + 64 * torch.finfo(dtype).eps)))


@pytest.mark.parametrize("workload", [FILTER, RESIZE, NEAREST, WARP], ids=lambda workload: workload.name)
@pytest.mark.parametrize("part", ["values", "gradient"])
def test_weighted_sums_may_differ_by_rounding_only(workload, part):
    tensors = Case(workload, NCHW, TRAINING).tensors()
    reference, answer = Reference(workload, tensors), exact(workload, tensors)
    reference.check(answer)
    with pytest.raises(Mismatch, match=f"of {part} differ"):
        reference.check(answer._replace(**{part: getattr(answer, part) * 1.0001}))


def test_nearest_resampling_must_be_exact():
    tensors = Case(NEAREST).tensors()
    (values, *_) = exact(NEAREST, tensors)
    with pytest.raises(Mismatch):
        Reference(NEAREST, tensors).check(Outcome(values.nextafter(values + 1)))


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_quantized_maximum_must_be_equal():
    case = Case(Workload("max", "max_pool2d", SHAPE, {"kernel_size": 2}, "qint8"))
    tensors = case.tensors()
    reference, values = Reference(case.workload, tensors), case.function(tensors.input)
    reference.check(Outcome(values))
    with pytest.raises(Mismatch, match="elements of values differ"):
        reference.check(Outcome(values.flip(-1)))


def with_first_element(tensor, value):
    changed = tensor.clone()
    changed[0, 0, 0, 0] = value
    return changed


@pytest.mark.parametrize(
    ("part", "spoil", "message"),
    [
        ("values", lambda t: t.nextafter(t + 1), "120 of 120 elements of values differ"),
        ("values", lambda t: with_first_element(t, math.nan), "values has NaN or infinity in other places"),
        ("values", lambda t: t.contiguous(), "values has the strides"),
        ("values", lambda t: t.double(), "values is torch.float64"),
        ("values", lambda t: t[:1], r"values is torch.float32 \[1, "),
        ("indices", lambda t: t + 1, "120 of 120 elements of indices"),
        ("indices", lambda t: None, "only one of them has indices"),
        ("gradient", lambda t: t.clone().masked_fill_(t == 0, 1e-44), "elements of gradient differ"),
        ("gradient", lambda t: t.contiguous(), "gradient has the strides"),
    ],
)
def test_refuses_any_change_to_a_maximum(part, spoil, message):
    tensors = Case(MAX, CHANNELS_LAST, TRAINING).tensors()
    answer = exact(MAX, tensors)
    with pytest.raises(Mismatch, match=message):
        Reference(MAX, tensors).check(answer._replace(**{part: spoil(getattr(answer, part))}))


@pytest.mark.parametrize("workload", [MAX, AVERAGE], ids=lambda workload: workload.name)
@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_nan_and_infinity_must_stay_in_place(workload, special):
    tensors = Tensors(with_first_element(torch.randn(SHAPE), special))
    reference, answer = Reference(workload, tensors), exact(workload, tensors)
    reference.check(answer)
    with pytest.raises(Mismatch, match="values has NaN or infinity"):
        reference.check(answer._replace(values=with_first_element(answer.values, 1.0)))


def test_the_bound_on_a_mean_of_16_cells_is_8_eps_and_a_rounding():
    workload = Workload("mean", "avg_pool2d", (1, 1, 4, 4), {"kernel_size": 4})
    reference, eps = Reference(workload, Tensors(torch.ones(1, 1, 4, 4))), torch.finfo().eps
    reference.check(Outcome(torch.full((1, 1, 1, 1), 1 + 8 * eps)))
    with pytest.raises(Mismatch):
        reference.check(Outcome(torch.full((1, 1, 1, 1), 1 + 9 * eps)))


def test_adaptive_span_is_the_widest_window():
    for size in range(1, 30):
        for parts in range(1, 30):
            widths = [math.ceil((i + 1) * size / parts) - i * size // parts for i in range(parts)]
            assert _adaptive_span(size, parts) == max(widths)
