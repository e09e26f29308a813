"""The kernels of layers: stock's answer in every direction, on each output's own terms."""

import math
import random

import pytest
import torch
from support.layers import WIDE, Layer, check, draw, needs_layers
from support.oracle import assert_same, channels_last

import dnnl_ops

pytestmark = [needs_layers, pytest.mark.filterwarnings("ignore:Using padding='same'")]


def layer(shape, outputs, kernel, transposed=False, **options):
    groups, window = options.get("groups", 1), [kernel] * (len(shape) - 2)
    sizes = (shape[1], outputs // groups) if transposed else (outputs, shape[1] // groups)
    return Layer(torch.randn(shape), torch.randn(*sizes, *window), torch.randn(outputs), options, transposed)


# Each is large enough to be cut into pieces, in a way of its own.
LARGE = {
    "bands of Winograd's tiles": lambda: layer((2, 32, 45, 50), 40, 3, padding=1),
    "several images in a chunk": lambda: layer((21, 40, 7, 7), 48, 3, padding=1),
    "groups wide enough for Winograd's method": lambda: layer((2, 96, 20, 21), 96, 3, padding=1, groups=2),
    "bands with a stride": lambda: layer((1, 9, 101, 90), 17, 3, stride=2, padding=1),
    "transposed bands": lambda: layer((1, 17, 50, 45), 9, 3, True, stride=2, padding=1, output_padding=1),
    "rows that no window reads": lambda: layer((1, 9, 110, 90), 9, 1, stride=3),
    "slices of a volume": lambda: layer((1, 8, 19, 16, 17), 9, 3, padding=1),
    "pieces of a row": lambda: layer((1, 6, 9000), 6, 4, padding=3, dilation=2, groups=2),
    "pointwise": lambda: layer((2, 20, 25, 41), 31, 1),
    "deep pointwise": lambda: layer((1, 400, 14, 14), 13, 1),
    "depthwise boxes": lambda: layer((2, 19, 61, 70), 19, 5, stride=2, padding=2, groups=19),
    "depthwise planes": lambda: layer((48, 36, 7, 7), 36, 3, padding=1, groups=36),
}


@pytest.fixture(params=[torch.clone, channels_last], ids=["contiguous", "channels_last"])
def form(request):
    return lambda call: call.map(lambda x: request.param(x) if x.dim() > 1 else x)


def test_random_layers():
    for number in range(120):
        call = draw(random.Random(number), 150_000)
        print(call)
        check(call)


def test_random_wide_layers():
    for number in range(40):
        call = draw(random.Random(number), 3_000_000, WIDE)
        print(call)
        check(call)


@pytest.mark.parametrize("name", LARGE)
def test_large_layers_give_the_same_bits_on_any_team(name, form):
    call = form(LARGE[name]())
    grad = torch.randn(call.stock().shape)
    torch.set_num_threads(1)
    answers = check(call, grad)
    for threads in (2, 3):
        torch.set_num_threads(threads)
        with dnnl_ops.options(engine="simd"):
            assert_same_answers(call.answers(Layer.ours, grad), answers)


def assert_same_answers(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_same(one, other)


def test_each_sum_is_held_to_its_own_terms(form):
    """Holes of zeros, and magnitudes that differ by far between neighbours, channels and images."""

    def uneven(shape):
        batch, channels, height, width = shape
        scales = [torch.randn(size).mul(3).exp() for size in ((batch, 1, height, width), (1, channels, 1, 1))]
        holes = torch.rand(batch, channels, height // 6, width // 6) < 0.5
        mask = holes.repeat_interleave(6, 2).repeat_interleave(6, 3)
        return torch.randn(shape) * math.prod(scales) * mask

    call = layer((8, 32, 24, 24), 32, 3, padding=1)
    call.input = uneven(call.input.shape)
    check(form(call), uneven(call.input.shape) * 1e-9)


@pytest.mark.parametrize("groups", [1, 32])
def test_sums_of_small_whole_numbers_are_exact(groups, form):
    call = form(layer((8, 32, 24, 24), 32, 3, padding=1, groups=groups).map(torch.round))
    grad = torch.randn(call.input.shape).round()
    assert_same_answers(check(call, grad), call.answers(Layer.stock, grad))


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize("side", [9, 16, 200])
def test_long_sums_of_equal_terms(side, groups, form):
    call = layer((2, 16, side, side), 16, 1, groups=groups)
    call.input.fill_(0.1)
    check(form(call), torch.full(call.input.shape, 0.7))


@pytest.mark.parametrize("where", ["input", "weight", "grad"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("groups", [1, 32])
def test_what_is_not_finite_spreads_as_in_stock(where, value, groups, form):
    call = layer((2, 32, 12, 12), 32, 3, padding=1, groups=groups)
    grad = torch.randn(call.input.shape)
    (grad if where == "grad" else getattr(call, where))[1, 0, -1, -1] = value
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        answers = form(call).answers(Layer.ours, grad)
    expected = form(call).answers(Layer.stock, grad)
    torch.testing.assert_close(answers, expected, equal_nan=True, atol=1e-3, rtol=1e-4)
    assert "simd" in str(report) and ("not finite" in str(report)) == (where != "input")
