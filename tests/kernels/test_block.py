"""A block gives what its layers give one after the other, however it is cut into strips, parts and bands."""

import math

import pytest
import torch
from support.convolution import Layer, pixels
from torch.testing import assert_close

from dnnl_ops.native import convolution as native
from dnnl_ops.native import steps

pytestmark = pytest.mark.usefixtures("isa")

RELU6, SILU = (0, 0.0, 6.0), (5, 0.0, 0.0)


@pytest.mark.parametrize("layers", ["all", "no expand", "no project"])
@pytest.mark.parametrize(
    ("shape", "wide", "outputs", "size", "geometry"),
    [
        ((1, 8, 70, 90), 50, 12, 3, {"padding": 1}),
        ((3, 5, 41, 64), 270, 24, 5, {"padding": 2, "stride": 2}),
        ((1, 24, 14, 14), 600, 35, 3, {"padding": 1}),
        ((1, 24, 7, 7), 130, 130, 5, {"padding": 2}),
        ((50, 8, 7, 7), 256, 8, 3, {"padding": 1}),
        ((2, 8, 30, 200), 64, 3, 2, {"padding": 5, "stride": 3}),
        ((1, 8, 1, 1), 16, 8, 7, {"padding": 3}),
        ((1, 8, 40, 300), 17, 8, 7, {}),
    ],
    ids=str,
)
def test_block(layers, shape, wide, outputs, size, geometry):
    parts = [
        (Layer(torch.randn(wide, shape[1], 1, 1) / shape[1] ** 0.5), "direct", RELU6),
        (Layer(torch.randn(wide, 1, size, size) / size, groups=wide, **geometry), "depthwise", SILU),
        (Layer(torch.randn(outputs, wide, 1, 1) / wide**0.5), "direct", SILU if size == 5 else RELU6),
    ]
    present = {"all": (0, 1, 2), "no expand": (1, 2), "no project": (0, 1)}[layers]
    x = expected = torch.randn(shape[0], shape[1] if 0 in present else wide, *shape[2:])
    if x[0, 0].numel() > 100:
        x[0, 0, 0, 0] = math.nan
    problems = [native.ABSENT] * 3
    for index in present:
        layer, kernel, activation = parts[index]
        scale, shift = torch.randn(2, len(layer.weight))
        residual = torch.randn(layer.stock(expected.to("meta")).shape) if index == present[-1] else None
        epilogue = {"scale": scale, "shift": shift, "activation": activation}
        problems[index] = layer.problem(expected, 3, **epilogue)
        expected = layer.run(expected, kernel, residual, **epilogue)

    results = []
    for threads in (1, 2, 11):
        torch.set_num_threads(threads)
        results.append(target := pixels(torch.full_like(expected, math.nan), 3))
        assert (
            steps.call(native.BLOCK, problems, pixels(x, 3), target, pixels(residual, 3)) is steps.Status.DONE
        )
        assert target._base[..., -3:].isnan().all(), "it wrote between the pixels"
        assert_close(target, results[0], atol=0, rtol=0, equal_nan=True)
    assert_close(results[0], expected, atol=1e-4, rtol=1e-5, equal_nan=True)
