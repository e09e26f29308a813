"""Which backend and kernel run each kind of convolution."""

import math

import pytest
import torch
from support.networks import Wired, assert_same, check, ready, rows_of
from torch import nn

from dnnl_ops.native import Declined, libdnnl


def kernels(fast, x):
    rows = [row for row in rows_of(fast, x) if row.op != "output"]
    assert {row.engine for row in rows} == {"plan"}
    return [row.reason for row in rows for _ in range(row.calls)]


def image(channels=16, height=18, width=20):
    return torch.randn(2, channels, height, width)


def dilated():
    return nn.Conv2d(16, 16, 3, padding=6, dilation=6)


def test_each_layer_goes_to_the_faster_backend(onednn_library):
    layers = [
        (nn.Conv2d(3, 48, 3, padding=1), "simd: sliding"),
        (nn.Conv2d(48, 64, 3, padding=1), "simd: winograd"),
        (nn.Conv2d(64, 64, 3, padding=1, groups=16), "simd: depthwise"),
        (nn.Conv2d(64, 64, 3, padding=4, dilation=4, groups=64), "simd: depthwise"),
        (nn.Conv2d(64, 16, 1), "simd: direct"),
        (dilated(), "onednn: convolution"),
        (nn.Conv2d(16, 16, 3, stride=2, padding=2, dilation=2), "simd: direct"),
        (nn.ConvTranspose2d(16, 16, 4, 2, 1), "onednn: deconvolution"),
        (nn.ConvTranspose2d(16, 16, 2, 2), "simd: transposed"),
        (nn.Conv2d(16, 3, 7, padding=3), "onednn: convolution"),
    ]
    x = image(3)
    fast = check(ready(nn.Sequential(*(layer for layer, _ in layers))), x)
    assert kernels(fast, x) == [kernel for _, kernel in layers]


def test_onednn_layers_take_every_epilogue_at_any_size_and_thread_count(onednn_library):
    def forward(self, x):
        first = (self.norm(self.a(x)) + x).relu()
        return torch.cat([first, self.b(first).tanh() + first, self.c(first)], 1)

    model = Wired(forward, a=dilated(), norm=nn.BatchNorm2d(16), b=dilated(), c=dilated())
    fast = check(model, image())
    for threads, size in [(2, (5, 33)), (1, (9, 7)), (3, (9, 7))]:
        torch.set_num_threads(threads)
        x = image(16, *size)
        check(model, x, fast=fast)
        x[0, 0, 2, 2] = math.nan  # A fused ReLU of oneDNN's would lose it.
        with torch.no_grad():
            assert_same(fast(x), model(x))
        assert kernels(fast, x).count("onednn: convolution") == 3


def test_our_kernels_stand_in_for_a_missing_onednn(monkeypatch):
    def missing():
        raise Declined("oneDNN did not load")

    monkeypatch.setattr(libdnnl, "library", missing)
    assert kernels(check(ready(nn.Sequential(dilated())), image()), image()) == ["simd: direct"]


def test_deterministic_mode_keeps_to_our_kernels(onednn_library):
    fast = check(ready(nn.Sequential(dilated())), image())
    assert kernels(fast, image()) == ["onednn: convolution"]
    torch.use_deterministic_algorithms(True)
    try:
        rows_of(fast, image())
        assert kernels(fast, image()) == ["simd: direct"]
    finally:
        torch.use_deterministic_algorithms(False)


def layer(inputs, outputs, size=1, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=inputs if size > 1 else 1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.Hardswish())


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        pytest.param(lambda s, x: s.project(s.depthwise(s.expand(x))) + x, ["block"], id="whole"),
        pytest.param(lambda s, x: s.depthwise(s.expand(x)), ["block"], id="no last layer"),
        pytest.param(
            lambda s, x: s.project(s.depthwise(y := s.expand(x)) + y),
            ["direct", "depthwise", "direct"],
            id="an inner residual",
        ),
        pytest.param(
            lambda s, x: (y := s.expand(x), s.project(s.depthwise(y))),
            ["direct", "block"],
            id="a middle that is returned",
        ),
        pytest.param(
            lambda s, x: s.expand(torch.cat([s.project(s.strided(s.expand(x)))[:, :8]] * 2, 1)),
            ["block", "copy", "direct"],
            id="strided",
        ),
    ],
)
def test_blocks(forward, expected):
    parts = {"expand": layer(16, 48), "depthwise": layer(48, 48, 3), "project": layer(48, 16)}
    model, x = Wired(forward, strided=layer(48, 48, 5, 2), **parts), image()
    assert kernels(check(model, x), x) == [f"simd: {kernel}" for kernel in expected]


def test_a_block_follows_its_weights_and_shapes(caplog):
    caplog.set_level("DEBUG", "dnnl_ops.optimize")
    model = ready(nn.Sequential(layer(16, 48), layer(48, 48, 3, 2), layer(48, 16)))
    fast = check(model, image())
    for size in [(7, 9), (12, 31)]:
        for each in (model, fast):
            each[0][0].weight.data.mul_(1.5)
        check(model, image(16, *size), fast=fast, calls=3)
    assert kernels(fast, image()) == ["simd: block"]
    assert "= block(" in caplog.text


@pytest.mark.parametrize(
    ("inputs", "outputs", "window", "sides"),
    [(512, 24, (8, 4, 2), (3, 3)), (320, 24, (6, 2, 2), (3, 14)), (640, 3, (8, 4, 2), (6, 5))],
)
def test_a_deep_transposed_layer_adds_its_bias_once(onednn_library, inputs, outputs, window, sides):
    model, x = nn.Sequential(nn.ConvTranspose2d(inputs, outputs, *window)).eval(), image(inputs, *sides)
    assert kernels(check(model, x), x) == ["onednn: deconvolution"]


def test_a_sequence_of_one_gets_stocks_layout():
    layer = nn.Conv1d(16, 16, 4, padding=3, groups=16)
    model = Wired(lambda self, x: self.conv(self.a(x).mT), a=nn.Linear(16, 16), conv=layer)
    check(model, torch.randn(4, 1, 16), fast=check(model, torch.randn(3, 7, 16)))
