"""Norms, softmax and reductions against float64."""

import math

import pytest
import torch
import torch.nn.functional as F
from support.steps import EPS, assert_sums, assert_within, guarded, run, spaced
from torch.testing import assert_close

from dnnl_ops.native import norm as native
from dnnl_ops.native.elementwise import TYPES
from dnnl_ops.native.norm import Norm, Reducer
from dnnl_ops.native.steps import Status

pytestmark = pytest.mark.usefixtures("isa")

each_width = pytest.mark.parametrize("width", [1, 7, 8, 17, 33, 384, 2100])


def row_norm(kind, x, weight=None, bias=None, live=None):
    x, target = spaced(x), spaced(torch.ones_like(x), 1)
    problem = native.RowNorm(
        kind, *x.shape, x.stride(0), target.stride(0), guarded(weight), guarded(bias), 1e-5
    )
    return run(native.ROW_NORM, problem, [x, target, live], 1)


def awkward_rows(width):
    x = torch.randn(12, width)
    x[1], x[2], x[3], x[4] = 0, 0.1, x[3] + 1e4, x[4] * 1e3
    x[5, 0], x[6, -1], x[7, 0], x[8], x[9, -1] = math.nan, math.inf, -math.inf, -math.inf, 500
    return x


@each_width
@pytest.mark.parametrize("kind", [Norm.LAYER, Norm.RMS])
def test_norms(width, kind):
    x, (weight, bias) = awkward_rows(width), torch.randn(2, width)
    centred = x.double() - (x.double().mean(1, keepdim=True) if kind is Norm.LAYER else 0)
    exact = centred * (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt()
    bound = 4 * EPS * (exact.abs() + 1)
    assert_within(row_norm(kind, x), exact, bound)
    result = row_norm(kind, x, weight, bias)
    assert_within(result, exact * weight + bias, bound * weight.abs() + EPS * bias.abs())
    assert torch.equal(result[2 if kind is Norm.LAYER else 1], bias)


@each_width
def test_softmaxes(width):
    x = awkward_rows(width)
    exact, logarithm = x.double().softmax(1), x.double().log_softmax(1)
    bound = EPS * (4 + logarithm.abs().nan_to_num(0, 0)) * exact.nan_to_num(0) + 2e-38
    assert_within(row_norm(Norm.SOFTMAX, x), exact, bound)
    assert_within(row_norm(Norm.SAFE_SOFTMAX, x), exact.masked_fill(x.isneginf().all(1, True), 0), bound)
    assert_within(row_norm(Norm.LOG_SOFTMAX, x), logarithm, EPS * (4 + 2 * logarithm.abs()))


def test_dead_rows_become_zeros():
    x, live = torch.randn(200, 100), torch.rand(200) < 0.5
    expected = row_norm(Norm.LAYER, x).where(live[:, None], 0)
    assert torch.equal(row_norm(Norm.LAYER, x.where(live[:, None], math.nan), live=live), expected)


@pytest.mark.parametrize(("pixels", "channels", "groups"), [(1, 3, 1), (7, 18, 6), (1100, 40, 40)])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_moments(pixels, channels, groups, offset):
    x, (weight, bias) = spaced(torch.randn(2, pixels, channels) + offset), torch.randn(2, channels)
    problem = native.Moments(2, pixels, channels, groups, x.stride(1), weight, bias, 1e-5)
    scales, biases, means = run(native.MOMENTS, problem, [x, torch.zeros(3, 2, 1, channels)], 1)
    exact = F.group_norm(x.double().mT, groups, weight.double(), bias.double()).mT
    assert_close((x - means) * scales + biases, exact.float())


@each_width
@pytest.mark.parametrize("last", [1e38, math.nan, -math.inf])
def test_finite(width, last):
    x = spaced(torch.randn(13, width))
    x[-1, -1] = last
    status = Status.DONE if math.isfinite(last) else Status.NOT_FINITE
    run(native.FINITE, native.Rows(13, width, x.stride(0)), [x], 0, status)


REDUCERS = {
    Reducer.SUM: torch.sum,
    Reducer.MEAN: torch.mean,
    Reducer.MAX: torch.amax,
    Reducer.MIN: torch.amin,
    Reducer.ANY: torch.any,
    Reducer.ALL: torch.all,
    Reducer.L2_NORM: torch.linalg.vector_norm,
    Reducer.CUMSUM: torch.cumsum,
}


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 9, 1), (2, 5, 300), (1, 2100, 1), (40, 70, 9)], ids=str)
@pytest.mark.parametrize("kind", Reducer, ids=lambda kind: kind.name)
def test_reductions(shape, kind):
    floats = torch.randn(shape)
    if shape[0] > 1:
        floats[0, -1, 0], floats[1, 0, -1] = math.nan, -math.inf
    sources = [floats, floats.permute(1, 2, 0).contiguous().permute(2, 0, 1), floats.relu()]
    if kind not in (Reducer.MEAN, Reducer.L2_NORM):
        sources += [floats > 1, torch.randint(-(2**62), 2**62, shape), torch.randint(-2, 9, shape).int()]
    for x in sources:
        expected = REDUCERS[kind](x, dim=1)
        target = torch.zeros_like(expected)
        strides = (target if kind is Reducer.CUMSUM else target[:, None]).stride()
        problem = native.Reduction(kind, TYPES[x.dtype], shape, x.stride(), strides)
        result = run(native.REDUCE, problem, [x, target], 1)
        if result.is_floating_point() and kind not in (Reducer.MAX, Reducer.MIN):
            assert_sums(result, *(REDUCERS[kind](each.double(), dim=1) for each in (x, x.abs())), shape[1])
        else:
            assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
