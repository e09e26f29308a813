"""Linear layers through the patch: stock's answers, errors and memory, and nothing else changes."""

import copy
import pickle
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support.layers import needs_layers
from support.steps import assert_sums
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import dnnl_ops
from dnnl_ops.engines.auto import linear as rules
from dnnl_ops.routing import cache

pytestmark = [
    needs_layers,
    pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning"),
]
DIRECTIONS = {"forward", "backward", "weight gradient", "bias gradient"}


@pytest.fixture(autouse=True)
def on_amd(monkeypatch):
    monkeypatch.setattr(rules, "stock_is_slow", lambda: True)
    yield
    cache.clear()


def ours(report):
    return {row.direction for row in report.rows if (row.op, row.engine) == ("linear", "simd")}


def network():
    return nn.Sequential(nn.Linear(96, 200), nn.ReLU(inplace=True), nn.Linear(200, 96, bias=False))


def plain(net, tokens):
    return net(tokens).square().mean()


def penalty(net, tokens):
    (slope,) = torch.autograd.grad(net(tokens).square().sum(), tokens, create_graph=True)
    return slope.square().mean()


def autocast(net, tokens):
    with torch.autocast("cpu", torch.bfloat16):
        return plain(net, tokens)


def compare(loss, context, device="cpu", net=None, **tolerance):
    """Asserts stock's gradients. Returns the directions that were ours."""
    net, tokens = net or network(), torch.randn(4, 70, 96)

    def run(net, tokens):
        leaves = [tokens.requires_grad_(), *net.parameters()]
        return torch.autograd.grad(loss(net, tokens), leaves, allow_unused=True)

    with context, dnnl_ops.record() as report:
        results = run(copy.deepcopy(net).to(device), tokens.to(device, copy=True))
    expected = run(net, tokens)
    assert_close(results, expected, check_device=False, check_stride=True, **tolerance)
    return ours(report)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (3, 17, 5), (250, 130, 70), (1100, 8, 33), (13, 600, 200)], ids=str
)
@pytest.mark.parametrize(
    "make", [torch.randn, lambda *shape: torch.full(shape, 0.1)], ids=["random", "equal"]
)
def test_each_sum_is_within_the_promised_error(shape, make):
    rows, inputs, outputs = shape
    tensors, grad = [make(rows, inputs), make(outputs, inputs), make(outputs)], make(rows, outputs)

    def run(linear, change):
        leaves = [change(x).requires_grad_() for x in tensors]
        output = linear(*leaves)
        return output.detach(), *torch.autograd.grad(output, leaves, change(grad))

    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        results = run(dnnl_ops.functional.linear, torch.clone)
    exact, magnitudes = run(F.linear, torch.Tensor.double), run(F.linear, lambda x: x.double().abs())
    for row in zip(results, exact, magnitudes, (inputs + 1, outputs, rows, rows), strict=True):
        assert_sums(*row)
    assert ours(report) == DIRECTIONS


def test_stocks_gradients(level, device):
    assert compare(plain, dnnl_ops.patch(level, only=["convolution"]), device) == DIRECTIONS


def test_a_transformer_layer():
    net = nn.TransformerEncoderLayer(96, 4, 192, 0, "gelu", norm_first=True)
    assert compare(plain, dnnl_ops.patch(), net=net) == DIRECTIONS


def test_a_gradient_penalty():
    assert compare(penalty, dnnl_ops.patch(), rtol=1e-4, atol=1e-6) == DIRECTIONS


def test_autocast_and_checkpointing_stay_with_stock():
    assert not compare(autocast, dnnl_ops.patch(), rtol=0, atol=0)
    assert not compare(lambda *args: checkpoint(plain, *args, use_reentrant=False), dnnl_ops.patch())


def test_it_is_not_patched_where_stock_is_fast(monkeypatch):
    monkeypatch.setattr(rules, "stock_is_slow", lambda: False)
    original = F.linear
    with dnnl_ops.patch():
        assert F.linear is original
    with dnnl_ops.record() as report:
        dnnl_ops.functional.linear(torch.ones(256, 256), torch.ones(256, 256))
    assert [row.engine for row in report.rows] == ["stock"]


def test_a_frozen_layer_keeps_no_input():
    layer, leaf = nn.Linear(96, 200), torch.randn(280, 96, requires_grad=True)
    layer.weight.requires_grad = False
    with dnnl_ops.patch(), dnnl_ops.record() as report:
        output = layer(input := leaf * 2)
        input.zero_()  # A saved tensor would make this an error.
        output.sum().backward()
    assert_close(leaf.grad, 2 * layer.weight.sum(0).expand(280, 96))
    assert ours(report) == DIRECTIONS - {"weight gradient"} and torch.all(layer.bias.grad == 280)


def test_views_get_stocks_layouts():
    input, weight = torch.randn(70, 4, 96).transpose(0, 1), torch.randn(96, 200).t()
    for tensors in ((input, weight.contiguous()), (input.contiguous(), weight)):
        with dnnl_ops.patch():
            output = F.linear(*tensors)
        assert_close(output, F.linear(*tensors), check_stride=True, rtol=0, atol=0)


@pytest.mark.parametrize(
    "weight, bias",
    [
        (torch.ones(200, 95), None),
        (torch.ones(200, 96).double(), None),
        (torch.ones(200, 96), torch.ones(3)),
        (torch.ones(200, 96), 1.0),
        (torch.ones(200, 2, 96), None),
        (torch.ones(()), None),
        (None, None),
    ],
)
def test_an_invalid_call_raises_stocks_error(weight, bias):
    input = torch.ones(280, 96)
    with pytest.raises((RuntimeError, TypeError)) as expected:
        F.linear(input, weight, bias)
    with dnnl_ops.patch(), pytest.raises(expected.type) as raised:
        F.linear(input, weight, bias)
    assert str(raised.value) == str(expected.value)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_sparse_and_nested_tensors_are_stocks():
    input, weight = torch.randn(280, 96), torch.randn(200, 96)
    nested = [torch.nested.nested_tensor([input, input[:9]], layout=x) for x in (torch.strided, torch.jagged)]
    for tensors in ((input, weight.to_sparse()), (input.to_sparse(), weight), *((x, weight) for x in nested)):
        with dnnl_ops.patch():
            output = F.linear(*tensors)
        assert_close(output.unbind(), F.linear(*tensors).unbind(), rtol=0, atol=0)


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(200, 96))

    def forward(self, input):
        return F.relu(F.linear(input, self.weight))


def test_graphs_hold_what_they_would_without_the_patch():
    def graphs(net=Functional(), input=torch.randn(280, 96)):  # noqa: B008
        scripted, traced = torch.jit.script(net), torch.jit.trace(net, input)
        symbolic = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(net)))
        return scripted.code, traced.code, symbolic.code, torch.export.export(net, (input,)).graph_module.code

    with dnnl_ops.patch():
        patched = graphs()
    assert patched == graphs()


@pytest.mark.filterwarnings("ignore")
def test_fx_quantization_still_finds_it():
    from torch.ao.quantization import get_default_qconfig_mapping
    from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx

    codes, input = [], torch.randn(280, 96)
    for context in (nullcontext, dnnl_ops.patch):
        with context():
            observed = prepare_fx(Functional().eval(), get_default_qconfig_mapping(), (input,))
            observed(input)
            codes.append(convert_fx(observed).code)
    assert codes[0] == codes[1] and "quantized.linear_relu" in codes[1]
