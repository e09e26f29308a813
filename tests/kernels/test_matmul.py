"""Linear layers and batched products, around the sizes of their tiles."""

import math

import pytest
import torch
import torch.nn.functional as F
from support.steps import assert_sums, guarded, run, spaced
from torch.testing import assert_close

from dnnl_ops.native import matmul
from dnnl_ops.native.elementwise import IDENTITY, RELU, Activation, Function

pytestmark = pytest.mark.usefixtures("isa")

# Rows, depth, outputs.
SHAPES = [
    (1, 1, 1),
    *((rows, 37, 70) for rows in (1, 2, 3, 4, 5, 6, 7, 9, 10, 13)),
    *((rows, 20, outputs) for rows in (1, 7) for outputs in (7, 8, 9, 16, 17, 63, 64, 65, 130, 270)),
    *((rows, depth, 40) for rows in (1, 2, 14) for depth in (127, 128, 129, 257, 1700)),
    (49, 900, 33),
    (193, 130, 100),
    (400, 1030, 20),
]
each_shape = pytest.mark.parametrize(("rows", "depth", "outputs"), SHAPES)


def linear(x, weights, activation=IDENTITY, gate=None, residual=None, live=None):
    target = torch.full((len(x), weights.outputs), 7.0)
    operands = [None if each is None else spaced(each) for each in (x, target, gate, residual)]
    pitches = [0 if each is None else each.stride(0) for each in operands]
    weights = weights._replace(panels=guarded(weights.panels), bias=guarded(weights.bias))
    return run(matmul.LINEAR, matmul.Linear(len(x), *pitches, activation, weights), [*operands, live], 1)


def check_linear(x, weight, bias):
    result = linear(x, matmul.pack(weight, bias))
    x, weight, bias = x.double(), weight.double(), bias.double()
    assert_sums(result, F.linear(x, weight, bias), F.linear(x.abs(), weight.abs(), bias.abs()), x.shape[1])
    return result


@each_shape
def test_linear_is_within_the_bound_and_rows_are_independent(rows, depth, outputs):
    x, weight, bias = torch.randn(rows, depth), torch.randn(depth, outputs).T, torch.randn(outputs)
    result = check_linear(x, weight, bias)
    assert torch.equal(linear(x[-1:], matmul.pack(weight, bias)), result[-1:])


@pytest.mark.parametrize("rows", [1, 8])
def test_long_sums_of_one_sign_are_within_the_bound(rows):
    check_linear(torch.full((rows, 20_000), 0.1), torch.full((17, 20_000), 0.3), torch.zeros(17))


def test_outliers_stay_in_their_rows_and_columns():
    x, weight = torch.randn(14, 150), torch.randn(35, 150)
    x[1, 0], x[6, 149], x[7, 3], x[13], weight[17, 128] = math.nan, math.inf, 1e30, 0, math.nan
    check_linear(x, weight, torch.zeros(35))


@pytest.mark.parametrize(
    ("rows", "depth", "outputs"), [(1, 30, 5), (2, 30, 150), (15, 900, 41), (200, 64, 64)]
)
@pytest.mark.parametrize(("activation", "function"), [(RELU, F.relu), (Activation(Function.GELU), F.gelu)])
@pytest.mark.parametrize("gated", [False, True])
def test_epilogue(rows, depth, outputs, activation, function, gated):
    x, (gate, residual) = torch.randn(rows, depth), torch.randn(2, rows, outputs)
    (weight, up), (bias, up_bias) = torch.randn(2, outputs, depth) / depth**0.5, torch.randn(2, outputs)
    weights = matmul.pack(weight, bias, up, up_bias) if gated else matmul.pack(weight, bias)
    expected = function(F.linear(x, weight, bias)) * (F.linear(x, up, up_bias) if gated else 1)
    result = linear(x, weights, activation, gate, residual)
    assert_close(result, expected * gate + residual, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("rows", "share"), [(1, 0), (9, 0), (9, 0.2), (30, 0.5), (500, 0.9)])
def test_dead_rows_are_left_alone(rows, share):
    x, weights = torch.randn(rows, 200), matmul.pack(torch.randn(50, 200))
    residual, live = torch.randn(rows, 50), torch.rand(rows) < share
    expected = linear(x, weights, residual=residual).where(live[:, None], 7)
    x[~live] = math.nan
    assert torch.equal(linear(x, weights, residual=residual, live=live), expected)


LAYOUTS = {
    "rows": lambda x: spaced(x),
    "columns": lambda x: spaced(x.mT).mT,
    "batch last": lambda x: x.permute(2, 3, 0, 1).contiguous().permute(2, 3, 0, 1),
    "broadcast": lambda x: x[:1].expand_as(x),
}


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 9, 17), (13, 64, 65), (5, 513, 8), (193, 20, 33)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_bmm(shape, layout):
    rows, depth, columns = shape
    left, right = map(LAYOUTS[layout], (torch.randn(2, 3, rows, depth), torch.randn(2, 3, depth, columns)))
    left[0, 0, 0, 0] = math.nan
    target = spaced(torch.zeros(2, 3, rows, columns))
    problem = matmul.Bmm((2, 3), rows, columns, depth, left.stride(), right.stride(), target.stride()[:3])
    result = run(matmul.BMM, problem, [left, right, target], 2)
    assert_sums(result, left.double() @ right.double(), left.double().abs() @ right.double().abs(), depth)
