"""Winograd's method mixes the pixels of a tile. Each output must still answer for its own window alone."""

import math

import pytest
import torch
import torch.nn.functional as F
from support.convolution import Layer

from dnnl_ops.native import convolution as native

pytestmark = pytest.mark.usefixtures("isa")

SIZE = 28


def patches(spread):
    """Squares of very different brightness, which do not line up with the tiles."""
    return F.interpolate((torch.randn(1, 1, 10, 10) * spread).exp(), SIZE)


def with_hole(x):
    x[..., 9:22, 10:23] = 0
    return x


def with_value(x, value):
    x[:, 3, 17, 17] = value
    return x


INPUTS = {
    "rectified": lambda x: x.relu(),
    "sparse": lambda x: (x - 1.3).relu(),
    "impulses": lambda x: (x - 3).relu(),
    "one channel": lambda x: x.relu() * (torch.arange(x.shape[1]) == 3).view(-1, 1, 1),
    "heavy tails": lambda x: x * (torch.randn_like(x) * 1.5).exp(),
    "contrast": lambda x: x * patches(1.2),
    "positive contrast": lambda x: x.abs() * patches(1.2),
    "flat patches": lambda x: x[..., :1, :1] * patches(1.2),
    "hole": with_hole,
    "hot pixel": lambda x: with_value(x, 1e7),
    "infinity": lambda x: with_value(x, math.inf),
    "nan": lambda x: with_value(x, math.nan),
    "tiny": lambda x: x * patches(2) * 1e-25,
    "huge": lambda x: x * 1e30,
}
WEIGHTS = {
    "normal": lambda w: w,
    "mostly positive": lambda w: w + 1.2,
    "rather positive": lambda w: w + 0.4,
    "heavy tails": lambda w: w * (torch.randn_like(w) * 0.8).exp(),
    "pruned": lambda w: w * (w.abs() > 0.4),
    "uneven channels": lambda w: w * (torch.randn(w.shape[1], 1, 1) * 2).exp(),
    "uneven filters": lambda w: (
        w * (torch.randn(len(w), 1, 1, 1) * 2).exp() * (torch.arange(len(w)) > 0).view(-1, 1, 1, 1)
    ),
    "near identity": lambda w: w * 0.03 + torch.nn.init.dirac_(torch.empty_like(w)),
    "faint taps": lambda w: w * torch.tensor([1, 1, 0.01]),
}


@pytest.mark.parametrize("channels", [16, 67])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_each_output_is_within_the_bound_of_its_window(weights, channels):
    layer = Layer(WEIGHTS[weights](torch.randn(48, channels, 3, 3)), padding=1)
    layer.check(
        torch.cat([make(torch.randn(1, channels, SIZE, SIZE)) for make in INPUTS.values()]), "winograd"
    )


@pytest.mark.parametrize("make", [INPUTS["rectified"], lambda x: x * 1e-12], ids=["rectified", "small"])
def test_ordinary_inputs_are_not_summed_directly(make):
    layer, x = Layer(torch.randn(64, 64, 3, 3), padding=1), make(torch.randn(1, 64, SIZE, SIZE))
    spoilt = x.clone()
    spoilt[..., ::4, :] = math.nan  # Every tile is refused, and every fourth row of outputs stays finite.
    same = layer.run(x, "winograd")[..., 2::4, :] == layer.run(spoilt, "winograd")[..., 2::4, :]
    assert not same.all(1).any()


def test_the_guard_decides_alike_at_any_thread_count():
    layer, x = Layer(torch.randn(80, 40, 3, 3), padding=1), torch.randn(1, 40, SIZE, SIZE) * patches(1.2)
    results = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        results.append(layer.run(x, "winograd", activation=(5, 0.0, 0.0)))
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_window_of_zeros_gives_zero():
    layer, x = Layer(torch.randn(64, 64, 3, 3), padding=1), with_hole(torch.randn(1, 64, SIZE, SIZE))
    assert not layer.run(x, "winograd")[..., 10:21, 11:22].any()


def test_negative_padding_crops():
    layer, x = Layer(torch.randn(64, 64, 3, 3)), with_hole(torch.randn(1, 64, SIZE, SIZE))
    problem = layer.problem(x[..., 2:, 2:])
    axis = problem.width._replace(input=SIZE, padding=-2)
    layer.problem = lambda *_: problem._replace(height=axis, width=axis)
    stock, layer.stock = layer.stock, lambda x, *weight: stock(x[..., 2:, 2:], *weight)
    layer.check(x, "winograd")


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda w: w[5].mul_(3).round_(), id="whole numbers"),
        pytest.param(lambda w: w[5].mul_(8).round_().div_(8), id="eighths"),
        pytest.param(lambda w: w[5, :, 2, 1].zero_(), id="an empty tap"),
        pytest.param(lambda w: w[5, :, 2, 1].mul_(1e-6), id="a nearly empty tap"),
        pytest.param(lambda w: w[5].fill_(0.1), id="a mean"),
        pytest.param(lambda w: w[5, 8:].zero_(), id="few channels"),
        pytest.param(lambda w: w.mul_(1e30), id="huge"),
        pytest.param(lambda w: w.mul_(1e-25), id="tiny"),
        pytest.param(lambda w: w.zero_(), id="zeros"),
    ],
)
def test_one_filter_can_rule_it_out(edit):
    weight = torch.randn(64, 64, 3, 3)
    assert native.pack(weight).profile is not None
    edit(weight)
    Layer(weight, padding=1).check(with_hole(torch.randn(1, 64, SIZE, SIZE)), "direct")


def test_sums_of_whole_numbers_are_exact():
    layer, x = (
        Layer(torch.randint(-3, 4, (64, 64, 3, 3)).float(), padding=1),
        torch.randint(9, (1, 64, SIZE, SIZE)),
    )
    assert torch.equal(layer.run(x.float(), "direct"), layer.stock(x.double()))
