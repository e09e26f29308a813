"""Linear layers and batched products, around the sizes of their tiles."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from support.convolution import pixels
from support.steps import assert_sums, guarded, run, spaced
from torch.testing import assert_close

from dnnl_ops.native import matmul
from dnnl_ops.native.convolution import Axis
from dnnl_ops.native.elementwise import IDENTITY, RELU, Activation, Function
from dnnl_ops.native.matmul import Format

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
    weights = weights._replace(
        panels=guarded(weights.panels), bias=guarded(weights.bias), factors=guarded(weights.factors)
    )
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


@each_shape
@pytest.mark.parametrize(
    ("dtype", "format"),
    [(torch.bfloat16, Format.BFLOAT16_WEIGHTS), (torch.float16, Format.FLOAT16_WEIGHTS)],
    ids=str,
)
def test_narrow_weights_compute_as_float32_does(rows, depth, outputs, dtype, format):
    x, weight, bias = torch.randn(rows, depth), torch.randn(depth, outputs).T, torch.randn(outputs)
    x[0, -1], weight[0, -1] = math.inf, math.nan
    expected = linear(x, matmul.pack(weight.to(dtype), bias))
    assert_close(
        linear(x, matmul.pack(weight, bias, format=format)), expected, rtol=0, atol=0, equal_nan=True
    )


@each_shape
def test_bfloat16_products_are_those_of_the_rounded_factors(rows, depth, outputs):
    x, weight, bias = torch.randn(rows, depth), torch.randn(outputs, depth), torch.randn(outputs)
    x[1:2, -1] = math.nan
    result = linear(x, matmul.pack(weight, bias, format=Format.BFLOAT16))
    x, weight, bias = x.bfloat16().double(), weight.bfloat16().double(), bias.double()
    assert_sums(result, F.linear(x, weight, bias), F.linear(x.abs(), weight.abs(), bias.abs()), depth)


def check_int8(x, weight, bias):
    """Against exact integer sums. An error of one in any of them is beyond the bound."""
    result = linear(x, matmul.pack(weight, bias, format=Format.INT8))
    (x, x_scales), (weight, scales) = matmul.quantize(x), matmul.quantize(weight)
    terms = torch.einsum("rbk,obk->rob", x.long(), weight.long()) * (x_scales.double().mT * scales[..., 0])
    assert_sums(result, terms.sum(-1) + bias, terms.abs().sum(-1) + bias.abs(), terms.shape[-1])
    return result


@each_shape
def test_int8_sums_are_exact_and_rows_are_independent(rows, depth, outputs):
    x, weight, bias = torch.randn(rows, depth), torch.randn(depth, outputs).T, torch.randn(outputs)
    result = check_int8(x, weight, bias)
    assert torch.equal(linear(x[-1:], matmul.pack(weight, bias, format=Format.INT8)), result[-1:])


@pytest.mark.parametrize("depth", [5, 64, 139])
def test_factors_move_from_the_weight_to_the_rows(depth):
    x, weight, factors = torch.randn(7, depth), torch.randn(20, depth), torch.rand(depth) + 0.1
    expected = linear(x * factors, matmul.pack(weight / factors, format=Format.INT8))
    assert torch.equal(linear(x, matmul.pack(weight, format=Format.INT8, factors=factors)), expected)


def extreme_rows():
    """Each number of equal values in a block, at several spacings and with several signs, and random ones."""
    places = torch.arange(64)
    runs = torch.cat(
        [
            (places % step < some) & (places <= places[:, None])
            for step, some in [(1, 1), (2, 1), (4, 2), (4, 1)]
        ]
    )
    rows = torch.cat([runs, runs * (-1) ** places, torch.randn(100, 64), torch.rand(100, 64) * 0.02 + 1])
    return torch.cat([rows, -rows[::3]])


def test_int8_does_not_saturate():
    rows = extreme_rows()
    values = matmul.quantize(rows)[0].long().view(-1, 16, 2, 2)
    assert values.abs().sum(3).max() <= 128
    assert values.square().sum((1, 3)).max() <= 181**2
    check_int8(rows, rows, torch.zeros(len(rows)))


def test_int8_takes_several_chunks_of_a_deep_panel():
    check_int8(torch.randn(9, 6000), torch.randn(20, 6000), torch.randn(20))


@pytest.mark.parametrize("size", [1e-30, 1, 1e37])
def test_quantized_values_are_close_at_any_size(size):
    rows = extreme_rows() * size
    values, scales = matmul.quantize(rows)
    assert ((values.double() * scales - rows[:, None]).abs() <= scales * 0.5001).all()
    assert (scales.flatten() <= rows.double().norm(dim=1) * 2**0.5 / 126.9).all()


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_int8_gives_nan_for_what_is_not_finite_and_zero_for_zeros(value):
    x, weight = torch.randn(102, 100), torch.randn(20, 100)
    x.fill_diagonal_(value)[100:], weight[3, 70] = 0, value
    result = linear(x, matmul.pack(weight, format=Format.INT8))
    expected = torch.zeros(102, 20)
    expected[:100] = expected[:, 3] = math.nan
    assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("format", Format)
@pytest.mark.parametrize("rows", [1, 3, 20])
def test_a_gated_layer_is_the_product_of_two(format, rows):
    x, (weight, up), (bias, up_bias) = torch.randn(rows, 131), torch.randn(2, 150, 131), torch.randn(2, 150)
    first, second = (
        linear(x, matmul.pack(*layer, format=format)) for layer in ((weight, bias), (up, up_bias))
    )
    assert torch.equal(linear(x, matmul.pack(weight, bias, up, up_bias, format), RELU), first.relu() * second)


@pytest.mark.parametrize("format", Format)
def test_few_rows_stay_inside_their_panels_on_any_team(format):
    for rows, outputs in itertools.product(range(1, 9), (20, 40, 70, 130, 200)):
        x, weights = torch.randn(rows, 700), matmul.pack(torch.randn(outputs, 700), format=format)
        weights = weights._replace(panels=guarded(weights.panels))
        problem = matmul.Linear(rows, 700, outputs, 0, 0, IDENTITY, weights)
        run(matmul.LINEAR, problem, [x, torch.zeros(rows, outputs), None, None, None], 1, teams=range(1, 7))


def test_a_large_weight_is_packed_in_pieces():
    check_linear(torch.randn(2, 4000), torch.randn(530, 4000), torch.randn(530))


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
@pytest.mark.parametrize("format", [Format.FLOAT32, Format.INT8])
def test_dead_rows_are_left_alone(rows, share, format):
    x, weights = torch.randn(rows, 200), matmul.pack(torch.randn(50, 200), format=format)
    residual, live = torch.randn(rows, 50), torch.rand(rows) < share
    expected = linear(x, weights, residual=residual).where(live[:, None], 7)
    x[~live] = math.nan
    assert torch.equal(linear(x, weights, residual=residual, live=live), expected)


def encoded(x, format):
    """The values that stand for an image's channels, or a weight's."""
    if format is Format.BFLOAT16:
        return x.bfloat16().double()
    rows = x.movedim(1, -1)
    values, scales = matmul.quantize(rows.flatten(0, -2))
    return (values.double() * scales).flatten(1)[:, : x.shape[1]].view(rows.shape).movedim(-1, 1)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding", "dilation"),
    [
        ((2, 64, 15, 14), (1, 1), 1, 0, 1),
        ((1, 70, 1, 1), (1, 1), 1, 0, 1),
        ((2, 130, 7, 8), (1, 1), 2, 1, 1),
        ((2, 65, 13, 17), (3, 3), 1, 1, 1),
        ((1, 128, 9, 8), (2, 3), 2, 3, 2),
        ((2, 7, 40), (5,), 3, 2, 1),
        ((1, 48, 4, 5, 6), (3, 2, 3), 1, 1, 1),
    ],
    ids=str,
)
@pytest.mark.parametrize("format", [Format.BFLOAT16, Format.INT8])
@pytest.mark.parametrize("residual_last", [False, True])
def test_windows(shape, kernel, stride, padding, dilation, format, residual_last):
    x, weight, bias = torch.randn(shape), torch.randn(37, shape[1], *kernel), torch.randn(37)
    factors = torch.rand(shape[1]) + 0.5 if format is Format.INT8 else None
    scale = 1 if factors is None else factors.view(-1, *[1] * len(kernel))
    convolve = getattr(F, f"conv{len(kernel)}d")
    rounded = encoded(x * scale, format), encoded(weight / scale, format), bias.double()
    sums, magnitudes = (convolve(*each, stride, padding, dilation) for each in (rounded, map(abs, rounded)))
    residual = torch.randn(sums.shape)
    axes = [
        Axis(*sizes, stride, padding, dilation)
        for sizes in zip(shape[2:], sums.shape[2:], kernel, strict=True)
    ]
    problem = matmul.Windows(
        *(*shape[:2], shape[1] + 1, 39, 40, residual_last, [Axis()] * (3 - len(axes)) + axes, RELU),
        matmul.pack_windows(weight, bias, format, factors),
    )
    result = run(matmul.WINDOWS, problem, [pixels(x, 1), pixels(residual * 0, 2), pixels(residual, 3)], 1)
    exact = sums.relu() + residual if residual_last else (sums + residual).relu()
    assert_sums(result, exact, magnitudes + residual.abs(), weight[0].numel())


LAYOUTS = {
    "rows": lambda x: spaced(x),
    "columns": lambda x: spaced(x.mT).mT,
    "batch last": lambda x: x.permute(2, 3, 0, 1).contiguous().permute(2, 3, 0, 1),
    "broadcast": lambda x: x[:1].expand_as(x),
}


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (7, 9, 17), (13, 64, 65), (5, 513, 8), (241, 20, 33), (9, 530, 272)], ids=str
)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("has_bias", [False, True])
def test_bmm(shape, layout, has_bias):
    rows, depth, columns = shape
    left, right = map(LAYOUTS[layout], (torch.randn(2, 3, rows, depth), torch.randn(2, 3, depth, columns)))
    left[0, 0, 0, 0] = math.nan
    target = spaced(torch.zeros(2, 3, rows, columns))
    problem = matmul.Bmm((2, 3), rows, columns, depth, left.stride(), right.stride(), target.stride()[:3])
    bias = torch.randn(columns) * has_bias
    result = run(matmul.BMM, problem, [left, right, target, bias if has_bias else None], 2)
    left, right = left.double(), right.double()
    assert_sums(result, left @ right + bias, left.abs() @ right.abs() + bias.abs(), depth + 1)
