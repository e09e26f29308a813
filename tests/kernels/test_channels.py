"""The kernels of norms and PReLU, against stock in float64."""

import math

import pytest
import torch
from support.layers import needs_layers
from support.oracle import assert_same, channels_last, layout
from torch.testing import assert_close

import dnnl_ops
from dnnl_ops.engines.stock import FUNCTIONS

pytestmark = needs_layers
SHAPES = [(2, 1, 6), (1, 3, 5, 1), (3, 8, 7, 7), (2, 17, 3, 4, 5), (5, 35, 40, 33)]
KINDS = ["batch_norm", "batch_norm bare", "instance_norm", "instance_norm bare", "prelu", "prelu shared"]


def answers(kind, input, grad, ours):
    """The output, the gradients, and the running statistics."""
    name, _, variant = kind.partition(" ")
    function = getattr(dnnl_ops.functional, name) if ours else FUNCTIONS[name]
    input, channels = input.detach().requires_grad_(), 1 if variant == "shared" else input.shape[1]
    weight, bias, mean, variance = torch.linspace(-1, 2, 4 * channels).view(4, -1).to(input.dtype).unbind()
    parameters = [] if variant == "bare" else [x.clone().requires_grad_() for x in (weight, bias)]
    statistics = [mean.clone(), variance.clone()] * (kind == "batch_norm")
    if name == "prelu":
        output = function(input, (parameters := parameters[:1])[0])
    else:
        output = function(input, *statistics or (None, None), *parameters or (None, None), True, 0.3)
    return output.detach(), *torch.autograd.grad(output, [input, *parameters], grad.to(input)), *statistics


def check(kind, input, grad):
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        results = answers(kind, input, grad, True)
    assert [row.engine for row in report.rows] == ["stock" if "prelu" in kind else "simd", "simd"]
    for ours, exact in zip(results, answers(kind, input.double(), grad, False), strict=True):
        largest = exact.nan_to_num(0, 0, 0).abs().max().item()
        assert_close(ours.double(), exact, rtol=3e-7, atol=3e-7 * largest + 1e-9, equal_nan=True)
    return results


def forms(kind, tensor):
    return [tensor] + [channels_last(tensor)] * (tensor.dim() > 3 and "instance" not in kind)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_stocks_values_and_layouts_on_any_team(kind, shape):
    for input in forms(kind, torch.randn(shape) + 0.5):
        grad = torch.randn_like(input)
        torch.set_num_threads(1)
        results = check(kind, input, grad)
        assert list(map(layout, results)) == list(map(layout, answers(kind, input, grad, False)))
        torch.set_num_threads(3)
        for one, other in zip(check(kind, input, grad), results, strict=True):
            assert_same(one, other)


@pytest.mark.parametrize("kind", ["batch_norm", "instance_norm"])
def test_far_means_outliers_and_constant_channels(kind):
    input = torch.randn(4, 9, 12, 12) + 1000 * torch.arange(9).view(9, 1, 1)
    input[:, 1], input[0, 2, 0, 0] = 0.1, 1e6
    for each in forms(kind, input):
        output = check(kind, each, torch.randn_like(each) + 100)[0]
        assert output[:, 1].unique().numel() == 1


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("kind", ["batch_norm", "instance_norm", "prelu"])
def test_what_is_not_finite_spreads_as_in_stock(kind, value):
    input = torch.randn(2, 9, 5, 5)
    input[0, 0, 0, 0] = input[1, 5, 2, 2] = value
    for each in forms(kind, input):
        check(kind, each, torch.randn_like(each))
