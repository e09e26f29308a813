"""Norms and PReLU through the patch: stock's answers and errors, and nothing else changes."""

import copy
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support.layers import needs_layers
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import dnnl_ops

pytestmark = [
    needs_layers,
    pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning"),
]
OPS = {"batch_norm2d", "instance_norm2d", "prelu2d"}


def network():
    net = nn.Sequential(
        nn.BatchNorm2d(16),
        nn.PReLU(16),
        nn.InstanceNorm2d(16, affine=True),
        nn.PReLU(),
        nn.BatchNorm2d(16, momentum=None, affine=False),
        nn.ReLU(inplace=True),
    )
    for parameter in net.parameters():
        nn.init.uniform_(parameter, 0.2, 0.8)
    return net


def plain(net, images):
    return net(images).mul(images.detach().flip(0)).square().mean()


def penalty(net, images):
    (slope,) = torch.autograd.grad(plain(net, images) * images.numel(), images, create_graph=True)
    return slope.square().mean()


def checkpointed(net, images):
    return checkpoint(plain, net, images, use_reentrant=False)


def autocast(net, images):
    with torch.autocast(images.device.type, torch.bfloat16):
        return plain(net[1], images).float() + plain(net[0], images)


def compare(loss, context, device="cpu", **tolerance):
    """Asserts stock's gradients and statistics. Returns the ops whose backward pass was ours."""
    net, images = network(), torch.randn(4, 16, 24, 24)

    def run(net, images):
        leaves = [images.requires_grad_(), *net.parameters()]
        return *torch.autograd.grad(loss(net, images), leaves, allow_unused=True), *net.buffers()

    with context, dnnl_ops.record() as report:
        results = run(copy.deepcopy(net).to(device), images.to(device, copy=True))
    assert_close(results, run(net, images), check_device=False, **tolerance)
    return {row.op for row in report.rows if (row.direction, row.engine) == ("backward", "simd")}


def test_stocks_gradients_and_statistics(level, device):
    assert compare(plain, dnnl_ops.patch(level, only=["convolution"]), device, rtol=1e-4, atol=1e-7) == OPS


def test_a_gradient_penalty():
    assert compare(penalty, dnnl_ops.patch(), rtol=1e-3, atol=1e-3) == OPS


def test_checkpointing_stays_with_stock():
    assert compare(checkpointed, dnnl_ops.patch(), rtol=0, atol=0) == set()


def test_autocast_lowers_only_prelu():
    assert compare(autocast, dnnl_ops.patch()) == {"batch_norm2d"}


def test_batched_gradients_and_frozen_parameters():
    net, images = network().requires_grad_(False), torch.randn(4, 16, 24, 24, requires_grad=True)
    net[2].bias.requires_grad_(), net[3].requires_grad_()
    grads, results = torch.randn(2, *images.shape), []
    for context in (nullcontext, dnnl_ops.patch):
        with context():
            output, leaves = net[:5](images), [images, net[2].bias, net[3].weight]
            results.append(
                torch.autograd.grad(output, leaves, grads, retain_graph=True, is_grads_batched=True)
            )
            results[-1] += torch.autograd.grad(output, leaves, grads[0])
    assert_close(*results, rtol=1e-4, atol=1e-3)


def test_running_statistics_are_left_alone_in_evaluation():
    norm, images = nn.BatchNorm2d(16).eval(), torch.randn(4, 16, 24, 24)
    with dnnl_ops.patch(), dnnl_ops.record() as report:
        output = norm(images)
    assert torch.equal(output, norm(images)) and not report.rows and not norm.running_mean.any()


def test_statistics_with_gaps_are_updated_in_place():
    images, ours, theirs = torch.randn(4, 16, 24, 24), torch.ones(16, 2), torch.ones(16, 2)
    with dnnl_ops.patch():
        output = F.batch_norm(images, *ours.unbind(1), training=True)
    assert_close((output, ours), (F.batch_norm(images, *theirs.unbind(1), training=True), theirs))


@pytest.mark.parametrize(
    "change",
    [
        {"input": torch.ones(1, 4, 1, 1)},
        {"weight": torch.ones(3)},
        {"weight": torch.ones(4).double()},
        {"bias": 1.0},
        {"running_var": None},
        {"running_mean": torch.ones(5)},
        {"running_mean": torch.ones(4, requires_grad=True)},
        {"momentum": None},
        {"training": "yes"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_an_invalid_norm_raises_stocks_error(change):
    kwargs = {"input": torch.ones(2, 4, 6, 6), "running_mean": torch.ones(4), "running_var": torch.ones(4)}
    kwargs |= {"training": True} | change
    with pytest.raises((RuntimeError, TypeError, ValueError)) as expected:
        F.batch_norm(**kwargs)
    with dnnl_ops.patch(), dnnl_ops.options(engine="simd"), pytest.raises(expected.type) as raised:
        F.batch_norm(**kwargs)
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("weight", [None, torch.ones(3), torch.ones(4, 1), torch.ones(4).double()])
def test_an_invalid_prelu_raises_stocks_error(weight):
    input = torch.ones(2, 4, 6, 6, requires_grad=True)
    with pytest.raises((RuntimeError, TypeError)) as expected:
        F.prelu(input, weight)
    with dnnl_ops.patch(), dnnl_ops.options(engine="simd"), pytest.raises(expected.type) as raised:
        F.prelu(input, weight)
    assert str(raised.value) == str(expected.value)


def test_graphs_hold_what_they_would_without_the_patch():
    def graphs(images=torch.randn(4, 16, 24, 24)):  # noqa: B008
        net = network()[:4]
        scripts = torch.jit.script(net), torch.jit.trace(net, images, check_trace=False)
        kinds = [[node.kind() for node in script.inlined_graph.nodes()] for script in scripts]
        return kinds, torch.export.export(net, (images,)).graph_module.code

    with dnnl_ops.patch():
        patched = graphs()
    assert patched == graphs()
