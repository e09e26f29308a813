"""Each convolution kernel by name, around the sizes of its tiles."""

import math

import pytest
import torch
import torch.nn.functional as F
from support.convolution import Layer, pixels
from torch.testing import assert_close

from dnnl_ops.native import convolution as native

pytestmark = pytest.mark.usefixtures("isa")

# The kernel, the input's shape, the weight's, and the rest of the layer.
CASES = [
    ("direct", (1, 1, 1, 1), (1, 1, 1, 1), {}),
    *(("direct", (1, 24, 1, width), (65, 24, 1, 1), {}) for width in (5, 6, 7, 97)),
    *(("direct", (2, 17, 5, 5), (outputs, 17, 1, 1), {}) for outputs in (7, 16, 17, 48, 64, 130)),
    ("direct", (1, 530, 4, 5), (40, 530, 1, 1), {}),
    ("direct", (2, 70, 9, 8), (70, 70, 3, 3), {"stride": 2, "padding": 1}),
    ("direct", (1, 12, 9, 8), (40, 12, 3, 3), {"dilation": 4, "padding": 4}),
    ("direct", (1, 12, 2, 2), (40, 12, 1, 1), {"stride": 2, "padding": 3}),
    ("direct", (1, 80, 5, 5), (18, 40, 3, 3), {"groups": 2, "padding": 1}),
    ("indirect", (2, 16, 7, 9), (20, 4, 3, 3), {"groups": 4, "padding": 3, "dilation": 2}),
    ("indirect", (1, 12, 4, 5, 6), (18, 4, 2, 3, 2), {"groups": 3, "padding": 1}),
    ("direct", (2, 20, 31), (33, 20, 5), {"stride": 3}),
    ("winograd", (1, 32, 24, 24), (32, 32, 3, 3), {"padding": 1}),
    ("winograd", (2, 17, 31, 34), (70, 17, 3, 3), {}),
    ("winograd", (1, 130, 13, 18), (41, 130, 3, 3), {"padding": 3}),
    ("winograd", (1, 24, 3, 16, 15), (40, 24, 3, 3, 3), {"padding": 1}),
    ("sliding", (2, 3, 23, 29), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    ("sliding", (1, 3, 23, 29), (24, 3, 3, 3), {"stride": 2, "padding": 1}),
    ("sliding", (1, 16, 7, 13), (12, 4, 3, 3), {"groups": 4, "padding": 1}),
    *(
        ("depthwise", (2, channels, 9, width), (channels, 1, size, size), {"groups": channels, **more})
        for channels, width, size, more in [
            (3, 7, 3, {"padding": 1}),
            (16, 8, 3, {"padding": 1, "stride": 2}),
            (24, 15, 5, {"padding": 2}),
            (40, 30, 5, {"padding": 2, "stride": 2}),
            (16, 31, 3, {"padding": 2, "dilation": 3}),
            (20, 14, 5, {"padding": 4, "dilation": 2}),
            (16, 1, 3, {"padding": 9, "dilation": 3}),
            (17, 14, 7, {"padding": 3}),
            (33, 11, 2, {"padding": 4, "stride": 3, "dilation": 2}),
        ]
    ),
    ("depthwise", (2, 16, 7, 9), (16, 4, 3, 3), {"groups": 4, "padding": 3, "dilation": 2}),
    ("depthwise", (1, 22, 9, 23), (22, 2, 3, 3), {"groups": 11, "padding": 1}),
    ("depthwise", (1, 44, 2, 31), (44, 4, 1, 3), {"groups": 11, "padding": 1, "stride": 2}),
    ("depthwise", (1, 20, 3, 4, 9), (20, 4, 2, 3, 3), {"groups": 5, "padding": 1}),
    ("depthwise", (2, 72, 30), (72, 4, 3), {"groups": 18, "stride": 3}),
    ("depthwise", (1, 16, 5, 30), (16, 1, 3, 3), {"groups": 16, "padding": 9}),
    ("depthwise", (1, 16, 9, 30), (16, 1, 7, 7), {"groups": 16, "padding": 1, "stride": 2}),
    ("depthwise", (1, 20, 4, 5, 6), (20, 1, 3, 3, 3), {"groups": 20, "padding": 1}),
    *(
        ("transposed", shape, weight, {"transposed": True, **more})
        for shape, weight, more in [
            ((2, 20, 5, 7), (20, 70, 2, 2), {"stride": 2}),
            ((1, 20, 11, 13), (20, 17, 4, 4), {"stride": 2, "padding": 1}),
            ((1, 8, 4, 3), (8, 3, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2}),
            ((1, 8, 3, 3), (8, 16, 2, 2), {"stride": 4, "dilation": 2}),
            ((2, 20, 3, 13), (20, 41, 2, 2), {"stride": 2}),
            ((1, 5, 2, 2, 12), (5, 16, 3, 3, 3), {"stride": 3}),
            ((2, 19, 4, 5), (19, 1, 4, 4), {"stride": 2, "padding": 1, "groups": 19}),
            ((1, 3, 6), (3, 1, 2), {"stride": 3, "groups": 3}),
            ((2, 6, 1, 1), (6, 16, 4, 4), {}),
            ((1, 5, 3, 4, 5), (5, 9, 3, 3, 3), {"stride": 2, "padding": 2}),
            ((2, 9, 120), (9, 9, 16), {"stride": 8, "padding": 4}),
        ]
    ),
]
each_case = pytest.mark.parametrize(("kernel", "shape", "weight", "geometry"), CASES, ids=str)


@each_case
def test_each_output_is_within_the_bound_of_its_window(kernel, shape, weight, geometry):
    layer, x = Layer(torch.randn(weight), **geometry), torch.randn(shape)
    torch.set_num_threads(1)
    result = layer.check(x, kernel)
    torch.set_num_threads(3)
    assert torch.equal(layer.run(x, kernel, spare=5), result)


@each_case
def test_outliers_stay_in_their_windows(kernel, shape, weight, geometry):
    layer, x = Layer(torch.randn(weight), **geometry), torch.randn(shape)
    x[..., shape[-1] // 2 :] = 0
    for value in (1e9, math.inf, math.nan)[: x.numel() // 10]:
        x.view(-1)[torch.randint(x.numel(), ())] = value
    layer.check(x, kernel)


@each_case
@pytest.mark.parametrize(
    ("activation", "function", "residual_last"),
    [((0, 0.0, 6.0), F.relu6, False), ((2, 0.0, 0.0), F.hardswish, False), ((5, 0.0, 0.0), F.silu, True)],
)
def test_epilogue(kernel, shape, weight, geometry, activation, function, residual_last):
    layer, x = Layer(torch.randn(weight) / math.prod(weight[1:]) ** 0.5, **geometry), torch.randn(shape)
    sums = layer.stock(x)
    scale, shift, residual = torch.randn(sums.shape[1]), torch.randn(sums.shape[1]), torch.randn_like(sums)
    affine = (sums.movedim(1, -1) * scale + shift).movedim(-1, 1)
    expected = function(affine) + residual if residual_last else function(affine + residual)
    options = {"scale": scale, "shift": shift, "activation": activation, "residual_last": residual_last}
    assert_close(layer.run(x, kernel, residual, spare=3, **options), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("inputs", [5, 40, 530])
def test_prologue(inputs):
    layer, x = Layer(torch.randn(70, inputs, 1, 1) / inputs**0.5), pixels(torch.randn(2, inputs, 5, 7))
    scale, shift = torch.randn(2, inputs, 1, 1)
    prologue = native.Prologue(native.padded(scale), native.padded(shift), 0.0)
    expected = layer.stock((x * scale + shift).relu())
    assert_close(layer.run(x, "direct", prologue=prologue), expected, atol=1e-4, rtol=1e-4)
