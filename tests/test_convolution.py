"""Layers through the patch and on the device: stock's answers and errors, and nothing else changes."""

import copy
import random
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support.layers import DIRECTIONS, Layer, check_layout, draw, needs_layers
from support.oracle import channels_last, engines
from torch import nn
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils.checkpoint import checkpoint

import dnnl_ops

NAMES = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
ENTRIES = {name: entry for entry in op_db if (name := entry.name.removeprefix("nn.functional.")) in NAMES}
pytestmark = [
    needs_layers,
    pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="stock has no oneDNN"),
    pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:.*torch.jit"),
]


def network():
    """Every layer is large enough for engine="auto" to take it."""
    return nn.Sequential(
        nn.Conv2d(32, 32, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(32, 32, 5, padding=2, groups=32),
        nn.Conv2d(32, 48, 3, 2, 1, bias=False),
        nn.Tanh(),
        nn.ConvTranspose2d(48, 32, 2, 2),
    )


@pytest.fixture
def images():
    return torch.randn(4, 32, 20, 20)


def gradients(net, images, loss=lambda net, images: net(images).square().mean()):
    images = images.detach().requires_grad_()
    return torch.autograd.grad(loss(net, images), [images, *net.parameters()], allow_unused=True)


def assert_near(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        tolerance = 0 if other is None else 2e-5 * other.abs().max().item()
        assert_close(one, other, rtol=0, atol=tolerance, check_device=False)


def calls(report):
    """How many of each direction our kernels ran."""
    rows = [row for row in report.rows if row.engine == "simd"]
    return [sum(row.calls for row in rows if row.direction == direction) for direction in DIRECTIONS]


def test_every_direction_of_a_network_is_ours(level, images):
    net = network()
    with dnnl_ops.patch(level, only=["convolution"]), dnnl_ops.record() as report:
        results = gradients(net, images)
        assert_close(gradients(net, images), results, rtol=0, atol=0)
    assert_near(results, gradients(net, images))
    assert calls(report) == [8, 8, 8, 6]


@pytest.mark.parametrize("patched", [False, True])
def test_the_device_needs_no_patch(patched, dpcpp, images):
    net = network()
    expected = gradients(net, images)
    with dnnl_ops.patch() if patched else nullcontext(), dnnl_ops.record() as report:
        results = gradients(net.to(dpcpp), images.to(dpcpp))
    assert_near(results, expected)
    assert ({x.device for x in results}, calls(report)) == ({dpcpp}, [4, 4, 4, 3])


@pytest.mark.parametrize(
    ("only", "taken"), [(["filters"], {2, 32}), (["convolution"], {3, 32}), (None, {2, 3, 32})]
)
def test_each_family_takes_its_own_and_both_take_depthwise_layers(only, taken):
    with dnnl_ops.patch(only=only), dnnl_ops.record() as report:
        for channels, groups in ((2, 2), (3, 1), (32, 32)):
            nn.Conv2d(channels, channels, 3, groups=groups)(torch.ones(1, channels, 4, 4))
    assert {row.shape[1] for row in report.rows} == taken


@pytest.mark.parametrize("name", NAMES)
def test_torchs_samples(name):
    ran = 0
    for sample in ENTRIES[name].sample_inputs_func(ENTRIES[name], "cpu", torch.float32, False):
        call = Layer(sample.input, *sample.args, options=sample.kwargs, transposed="transpose" in name)
        grad = torch.randn(call.stock().shape)
        with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
            assert_near(call.answers(Layer.ours, grad), call.answers(Layer.stock, grad))
        ran += calls(report)[2]
    assert ran


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize(
    "change",
    [
        {"groups": 2},
        {"groups": 3},
        {"groups": 0},
        {"stride": 0},
        {"padding": -1},
        {"padding": "full"},
        {"output_padding": 1},
        {"output_padding": -1},
        {"dilation": 0},
        {"bias": torch.ones(3)},
        {"weight": torch.ones(5, 5, 3, 3)},
        {"weight": torch.ones(4, 4, 3, 3).double()},
        {"weight": torch.ones(4, 4, 3)},
        {"input": torch.ones(1, 4, 1, 1), "padding": (0, 2)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_an_invalid_layer_raises_stocks_error(name, change):
    kwargs = {"input": torch.ones(2, 4, 6, 6), "weight": torch.ones(4, 4, 3, 3)} | change
    if change == {"groups": 2} and "transpose" in name:
        kwargs["bias"] = torch.ones(4)
    with pytest.raises((RuntimeError, TypeError)) as expected:
        getattr(F, name)(**kwargs)
    with dnnl_ops.patch(), dnnl_ops.options(engine="simd"), pytest.raises(expected.type) as raised:
        getattr(F, name)(**kwargs)
    assert str(raised.value) == str(expected.value)


def test_stocks_layouts():
    for number in range(120):
        call = draw(random.Random(number), 20_000)
        print(call)
        check_layout(call)


def penalty(net, images):
    (slope,) = torch.autograd.grad(net(images).square().sum(), images, create_graph=True)
    return slope.square().mean()


def test_a_gradient_penalty(images):
    net = network()
    with dnnl_ops.patch(), dnnl_ops.record() as report:
        results = gradients(net, images, penalty)
    assert_near(results, gradients(net, images, penalty))
    assert "differentiated" in str(report) and min(calls(report)) > 0


@pytest.mark.parametrize("patched", ["forward", "backward", "forward and backward"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(patched, reentrant, images):
    net = network()
    with dnnl_ops.record() as report:
        with dnnl_ops.patch() if "forward" in patched else nullcontext():
            loss = checkpoint(net, images.requires_grad_(), use_reentrant=reentrant).square().mean()
        with dnnl_ops.patch() if "backward" in patched else nullcontext():
            loss.backward()
    assert_near([x.grad for x in (images, *net.parameters())], gradients(net, images))
    assert engines(report) == {"simd"}


@pytest.mark.parametrize("recorded", [False, True])
def test_autocast_leaves_dense_layers_to_stock(recorded, images):
    net = network()
    del net[2]

    def loss(net, images):
        with torch.autocast("cpu", torch.bfloat16):
            return net(images).float().square().mean()

    images = images[:1, :, :4, :4]
    with dnnl_ops.patch(), dnnl_ops.record() if recorded else nullcontext() as report:
        results = gradients(net, images, loss)
    assert_close(results, gradients(net, images, loss), rtol=0, atol=0)
    assert not recorded or engines(report) == {"stock"}


def test_nothing_of_a_weight_is_kept(images):
    net = network()
    with dnnl_ops.patch():
        gradients(net, images)
        for parameter in net.parameters():
            parameter.data.copy_(parameter.data.flip(0))
        results = gradients(net, images)
    assert_near(results, gradients(net, images))


@pytest.mark.parametrize("unpack", [channels_last, lambda x: torch._neg_view(-x)], ids=["strides", "negated"])
def test_saved_tensors_may_come_back_in_another_form(unpack, images):
    net = network()
    with dnnl_ops.patch(), torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, unpack):
        results = gradients(net, images)
    assert_near(results, gradients(net, images))


def test_batched_and_expanded_gradients(images):
    layer, grads = nn.Conv2d(32, 32, 3, padding=1), torch.randn(2, *images.shape)

    def run():
        output, leaves = layer(images), list(layer.parameters())
        batched = torch.autograd.grad(output, leaves, grads, retain_graph=True, is_grads_batched=True)
        return *batched, *torch.autograd.grad(output.sum(), leaves)

    with dnnl_ops.patch():
        results = run()
    assert_near(results, run())


def test_distributed_data_parallel(images, tmp_path):
    net = network().to(memory_format=torch.channels_last)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(net), gradient_as_bucket_view=True)
        with dnnl_ops.patch(), dnnl_ops.record() as report:
            for _ in range(2):
                parallel.zero_grad()
                parallel(images).square().mean().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_near([x.grad for x in parallel.parameters()], gradients(net, images)[1:])
    assert calls(report)[2] > 0


@pytest.mark.parametrize(
    ("shape", "weight", "form", "ours"),
    [
        ((4, 64, 14, 14), (64, 64, 3, 3), torch.clone, DIRECTIONS[:3]),
        ((4, 64, 14, 14), (64, 64, 1, 1), torch.clone, DIRECTIONS[:3]),
        ((4, 64, 14, 14), (64, 64, 5, 5), torch.clone, DIRECTIONS[2:3]),
        ((4, 576, 7, 7), (576, 1, 5, 5), torch.clone, DIRECTIONS[:3]),
        ((4, 576, 7, 7), (576, 1, 3, 3), channels_last, ()),
        ((4, 96, 28, 28), (96, 1, 11, 1), channels_last, ()),
        ((1, 8, 8, 8), (8, 8, 3, 3), torch.clone, ()),
        ((2, 8, 8, 8), (8, 8, 3, 3), torch.clone, DIRECTIONS[:3]),
        ((1, 240, 4, 4), (240, 1, 5, 5), channels_last, DIRECTIONS[:3]),
        ((1, 104, 8, 8), (104, 8, 3, 3), channels_last, DIRECTIONS[:3]),
        ((4, 32, 14, 14), (32, 32, 3, 3), torch.Tensor.double, ()),
    ],
)
def test_what_auto_takes(shape, weight, form, ours, fresh_routes):
    torch.set_num_threads(2)
    options = {"padding": "same", "groups": shape[1] // weight[1]}
    call = Layer(torch.randn(shape), torch.randn(weight), None, options).map(form)
    grad = torch.randn(shape)
    with dnnl_ops.record() as report:
        assert_near(call.answers(Layer.ours, grad), call.answers(Layer.stock, grad))
    assert {row.direction for row in report.rows if row.engine == "simd"} == set(ours)
    assert all(bool(row.reason) == (row.engine == "stock") for row in report.rows)


@pytest.mark.parametrize(("inputs", "side"), [(2, 96), (3, 8), (7, 40)])
def test_the_weights_gradient_on_which_stock_corrupts_the_heap(inputs, side):
    x, weight = (
        channels_last(torch.randn(2, inputs, side, side)),
        channels_last(torch.randn(48, inputs, 1, 1)),
    )
    exact = weight.double().requires_grad_()
    F.conv2d(x.double(), exact, stride=2).square().sum().backward()
    with dnnl_ops.patch(), dnnl_ops.record() as report:
        F.conv2d(x, weight.requires_grad_(), stride=2).square().sum().backward()
    assert report.rows[-1].direction == "weight gradient" and report.rows[-1].engine == "simd"
    assert_near([weight.grad], [exact.grad.float()])


def test_graphs_hold_what_they_would_without_the_patch(images):
    def graphs():
        scripts = torch.jit.script(network()), torch.jit.trace(network(), images)
        kinds = [[node.kind() for node in script.inlined_graph.nodes()] for script in scripts]
        return kinds, torch.export.export(network(), (images,)).graph_module.code

    with dnnl_ops.patch():
        patched = graphs()
    assert patched == graphs()
