"""The step that runs oneDNN's primitives."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.convolution import Layer, pixels

from dnnl_ops import forks
from dnnl_ops.native import Declined, onednn, steps

pytestmark = pytest.mark.usefixtures("isa", "onednn_library")


def prepare(layer, x, weights=None):
    weights = weights or onednn.Weights(layer.weight, layer.groups, layer.transposed)
    return onednn.convolution(len(x), layer.axes(x), weights, None)


def run(call, layer, x):
    target = pixels(torch.full(layer.stock(x.to("meta")).shape, math.nan))
    call.run(pixels(x), target)
    return target


@pytest.mark.parametrize(
    ("shape", "weight", "geometry"),
    [
        ((2, 24, 9, 11), (40, 24, 3, 3), {"dilation": 12, "padding": 12}),
        ((1, 32, 50), (18, 16, 5), {"dilation": 3, "groups": 2}),
        ((1, 16, 5, 6, 7), (2, 16, 5, 5, 5), {"padding": 2}),
        ((2, 20, 5, 7), (20, 17, 4, 4), {"transposed": True, "stride": 2, "padding": 1}),
        ((1, 16, 5, 1), (16, 8, 4, 4), {"transposed": True, "stride": 2, "padding": 1, "groups": 2}),
    ],
    ids=str,
)
def test_each_output_is_within_the_bound_of_its_window(shape, weight, geometry):
    layer, x = Layer(torch.randn(weight), **geometry), torch.randn(shape)
    x[0, 3].view(-1)[2] = math.nan
    call = prepare(layer, x)
    assert "jit" in call.implementation or "brg" in call.implementation
    assert layer.excess(x, run(call, layer, x)) <= 1


def test_weights_serve_every_shape_and_hold_no_view():
    layer = Layer(torch.randn(96, 32, 3, 3), padding=2, dilation=2)
    weights = onednn.Weights(original := layer.weight.clone(), 1, False)
    original.zero_()
    for side in (1, 40, 3, 17):
        x = torch.randn(1, 32, side, side)
        assert layer.excess(x, run(prepare(layer, x, weights), layer, x)) <= 1


def test_threads_can_share_a_call():
    torch.set_num_threads(1)
    layer = Layer(torch.randn(16, 16, 4, 4), stride=2, padding=1, transposed=True)
    inputs = torch.randn(24, 1, 16, 24, 24)
    call = prepare(layer, inputs[0])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: run(call, layer, x), inputs))
    assert all(torch.equal(result, run(call, layer, x)) for x, result in zip(inputs, results, strict=True))


def test_another_thread_count_fails_instead_of_hanging(monkeypatch):
    torch.set_num_threads(2)
    layer, x = Layer(torch.randn(16, 16, 3, 3), padding=1), torch.randn(1, 16, 8, 8)
    call = prepare(layer, x)
    monkeypatch.setattr(forks, "team_is_lost", True)
    assert steps.call(onednn.ONEDNN, call.address, None, None, None) is steps.Status.FAILED
    with pytest.raises(Declined, match="lost in a fork"):
        prepare(layer, x)


@pytest.mark.parametrize(
    ("geometry", "reason"),
    [
        ({"stride": 2}, "one column"),
        ({"padding": 3}, "only padding"),
        ({"padding": 1, "dilation": 2}, "only padding"),
        ({"transposed": True, "stride": 4}, "no input reaches"),
        ({"transposed": True, "stride": 2, "output_padding": 1}, "no input reaches"),
    ],
    ids=str,
)
def test_degenerate_windows_are_declined(geometry, reason):
    with pytest.raises(Declined, match=reason):
        prepare(Layer(torch.randn(8, 8, 3, 3), **geometry), torch.randn(1, 8, 4, 4))
