"""Filters through the patch: stock's answers, errors and layouts, and nothing else changes."""

import io
import math
import pickle
import random

import pytest
import torch
import torch.nn.functional as F
from support.filters import Filter, check_layout, draw
from support.oracle import assert_same, channels_last, engines
from torch import nn
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils.checkpoint import checkpoint

import dnnl_ops

NAMES = ("conv1d", "conv2d", "conv3d")
ENTRIES = {entry.name[-6:]: entry for entry in op_db if entry.name.removeprefix("nn.functional.") in NAMES}
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:.*torch.jit")


@pytest.fixture(autouse=True)
def on_the_simd_engine():
    with dnnl_ops.options(engine="simd"):
        yield


@pytest.fixture
def image():
    return torch.randn(2, 3, 9, 10)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 1, 3, 3))
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 8, 3, 2, 1, groups=4))

    def forward(self, image):
        return self.layers(F.conv2d(image, self.weight, padding=1, groups=3))


def with_gradients(function, *tensors):
    tensors = [None if x is None else x.detach().requires_grad_() for x in tensors]
    output = function(*tensors)
    grad = (torch.arange(output.numel()).view(output.shape) % 5).to(output)
    return output, *torch.autograd.grad(output, [x for x in tensors if x is not None], grad)


def samples(name):
    """torch's own, as they are and made depthwise."""
    for sample in ENTRIES[name].sample_inputs_func(ENTRIES[name], "cpu", torch.float64, False):
        call = Filter(sample.input, *sample.args, options=sample.kwargs)
        yield call
        groups = call.input.shape[1 - call.weight.dim()]
        weight = torch.cat([call.weight[:, :1] + group for group in range(groups)])
        bias = None if call.bias is None else call.bias.repeat(groups)
        yield Filter(call.input, weight, bias, call.options | {"groups": groups})


@pytest.mark.parametrize("name", NAMES)
def test_torchs_samples(name, device):
    for call in samples(name):

        def run(*tensors, kwargs=call.options):
            return getattr(F, name)(*tensors, **kwargs)

        tensors = call.input, call.weight, call.bias
        expected = with_gradients(run, *tensors)
        with dnnl_ops.patch(), dnnl_ops.record() as report:
            results = with_gradients(run, *(x if x is None else x.to(device) for x in tensors))
        assert_close(results, expected, check_device=False)
        assert results[0].device.type == device.type
        rows = [(name, "forward"), (name, "backward")] * (call.weight.shape[1] == 1)
        assert [(row.op, row.direction) for row in report.rows if row.engine == "simd"] == rows


@pytest.mark.parametrize("name", NAMES)
def test_torchs_error_inputs(name):
    errors = list(ENTRIES[name].error_inputs_func(ENTRIES[name], "cpu"))
    dnnl_ops.patch()
    for error in errors:
        with pytest.raises(error.error_type, match=error.error_regex or None):
            getattr(F, name)(error.sample_input.input, *error.sample_input.args, **error.sample_input.kwargs)
    assert errors


@pytest.mark.parametrize(
    "change",
    [
        {"groups": 1},
        {"groups": 0},
        {"groups": 3.0},
        {"stride": 0},
        {"stride": (1, 1, 1)},
        {"padding": -1},
        {"padding": "full"},
        {"padding": "same", "stride": 2},
        {"padding": None},
        {"dilation": 5},
        {"bias": torch.ones(2)},
        {"bias": torch.ones(3, 1)},
        {"bias": torch.ones(3).double()},
        {"bias": 1.0},
        {"weight": torch.ones(4, 1, 3, 3)},
        {"weight": torch.ones(3, 1, 3, 3).double()},
        {"weight": torch.ones(3, 1, 3)},
        {"weight": None},
        {"input": torch.ones(3, 9)},
        {"input": torch.ones(1, 3, 0, 9)},
        {"input": [1.0]},
        {"extra": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_an_invalid_filter_raises_stocks_error(change, image):
    kwargs = {"input": image, "weight": torch.ones(3, 1, 3, 3), "groups": 3} | change
    with pytest.raises((RuntimeError, TypeError)) as expected:
        F.conv2d(**kwargs)
    with dnnl_ops.patch(), pytest.raises(expected.type) as raised:
        F.conv2d(**kwargs)
    assert str(raised.value) == str(expected.value)


def test_stocks_layouts():
    for number in range(150):
        call = draw(random.Random(number), 600)
        print(call)
        check_layout(call)


@pytest.mark.parametrize("dtype", [torch.int64, torch.complex64])
def test_other_dtypes_and_empty_batches_go_to_stock(dtype, image):
    for input in (image.to(dtype), image[:0]):
        call = Filter(input, torch.ones(3, 1, 2, 2, dtype=input.dtype))
        with dnnl_ops.record() as report:
            assert_same(call.ours(), call.stock())
        assert engines(report) == {"stock"}


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_weight_is_read_on_every_call_and_left_to_stock_unless_finite(value, image):
    call = Filter(image, torch.ones(3, 1, 7, 7), None, {"padding": 3})
    call.ours()
    call.weight.data[1, 0, 2, 2] = 5
    assert_close(call.ours(), call.stock())
    call.weight[0, 0, 0, 0] = value
    with dnnl_ops.record() as report:
        assert_same(call.ours(), call.stock())
    assert "not finite" in str(report)


@pytest.mark.parametrize("shape", [(2, 2, 5), (2, 5)])
@pytest.mark.parametrize("options", [{"stride": 2, "padding": 1}, {"padding": "same"}])
def test_first_and_second_derivatives(shape, options):
    def function(*tensors):
        return Filter(*tensors, options).ours()

    tensors = [
        torch.randn(size, dtype=torch.float64, requires_grad=True) for size in (shape, (4, 1, 2), (4,))
    ]
    with dnnl_ops.record() as report:
        assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(function, tensors)
    assert "simd" in engines(report, "backward")


def test_a_weight_changed_before_backward_is_refused_as_in_stock(image):
    call = Filter(image.requires_grad_(), torch.ones(3, 1, 3, 3))
    output = call.ours().relu_()
    call.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_a_saved_weight_may_come_back_in_other_strides(image):
    weight = torch.randn(1, 1, 3, 3).mT.expand(3, 1, 3, 3)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.contiguous(), lambda x: x):
        results = with_gradients(lambda *tensors: Filter(*tensors).ours(), image, weight)
    assert_close(results, with_gradients(lambda *tensors: Filter(*tensors).stock(), image, weight))


def test_a_checkpoint_may_be_recomputed_without_the_patch(image):
    net = Net()
    with dnnl_ops.patch():
        output = checkpoint(net, image, use_reentrant=False)
    assert_close(*(torch.autograd.grad(y.sum(), net.parameters()) for y in (output, net(image))))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize(("asked", "ran"), [("simd", "simd"), ("onednn", "stock")])
def test_autocast(dtype, asked, ran, image):
    def run(*tensors):
        with torch.autocast("cpu", torch.bfloat16):
            return F.conv2d(*tensors, groups=3)

    tensors = [x.round().to(dtype) for x in (image, torch.randn(3, 1, 2, 2), torch.randn(3))]
    with dnnl_ops.patch(), dnnl_ops.options(engine=asked), dnnl_ops.record() as report:
        results = with_gradients(run, *tensors)
    assert_close(results, with_gradients(run, *tensors), rtol=0.01, atol=0)
    assert engines(report) == {ran}


def test_ordinary_convolutions_make_no_row_and_meet_no_kernel_of_ours(level, image):
    before = torch._C._dispatch_dump("aten::convolution"), torch._C._dispatch_dump("aten::_convolution")
    with dnnl_ops.patch(level, only=["filters"]), dnnl_ops.record() as report:
        Net()(image).sum().backward()
        assert before == (
            torch._C._dispatch_dump("aten::convolution"),
            torch._C._dispatch_dump("aten::_convolution"),
        )
    rows = [
        (row.shape[1], row.direction, row.engine) for row in report.rows if "gradient" not in row.direction
    ]
    assert rows == [(3, "forward", "simd"), (4, "forward", "simd"), (4, "backward", "simd")]


@pytest.mark.parametrize("patched", [False, True])
def test_the_device_needs_no_patch(patched, dpcpp, image):
    def run(net, input):
        return net(input.requires_grad_()), *torch.autograd.grad(net(input).sum(), [input, *net.parameters()])

    net = Net()
    expected = run(net, image.clone())
    with dnnl_ops.patch(only=["filters"] * patched), dnnl_ops.record() as report:
        results = run(net.to(dpcpp), image.to(dpcpp))
        with dnnl_ops.options(engine="onednn"):  # It has no filters.
            assert_close(run(net, image.to(dpcpp)), results)
    assert_close(results, expected, check_device=False, atol=1e-4, rtol=1e-5)
    assert {x.device for x in results} == {dpcpp}
    rows = [(row.shape[1], row.direction, row.calls) for row in report.rows if row.engine == "simd"]
    rows = [row for row in rows if "gradient" not in row[1]]
    assert rows == [(3, "forward", 2), (4, "forward", 2), (4, "backward", 1), (3, "backward", 1)]
    assert "simd" in engines(report, "forward") and "stock" in engines(report, "forward")


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_op_for_compiled_graphs(rank, recent_torch):
    import dnnl_ops.library

    op, backward = (getattr(torch.ops.dnnl_ops, f"conv{rank}d{end}").default for end in ("", "_backward"))
    input = channels_last(torch.randn(2, 3, *[5] * rank))
    tensors = [x.requires_grad_() for x in (input, torch.randn(6, 1, *[2] * rank), torch.randn(6))]
    args = [2] * rank, [1] * rank, [1] * rank, 3
    output, *gradients = with_gradients(
        lambda *tensors: getattr(F, f"conv{rank}d")(*tensors, *args), *tensors
    )
    with dnnl_ops.record() as report, torch.no_grad():
        grad = (torch.arange(output.numel()).view(output.shape) % 5).float()
        assert_close((op(*tensors, *args), backward(grad, *tensors, *args)), (output, gradients[0]))
    assert [row.engine for row in report.rows] == ["simd", "simd"]
    assert_close(with_gradients(lambda *tensors: op(*tensors, *args), *tensors), (output, *gradients))
    torch.library.opcheck(op, (*tensors, *args), test_utils=("test_schema", "test_faketensor"))


def test_torchs_own_name_follows_the_patch():
    original = F.conv2d
    with dnnl_ops.patch(only=["pooling"]):
        assert F.conv2d is original
    with dnnl_ops.patch():
        assert torch.conv2d is F.conv2d is not original
    assert torch.conv2d is F.conv2d is original


@pytest.mark.parametrize("marked", ["input", "weight"])
def test_a_subclass_sees_one_call_keeps_its_type_and_gets_the_gain(marked, image):
    seen = []

    class Marked(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function is F.conv2d)
            return super().__torch_function__(function, types, args, kwargs)

    kwargs = {"input": image, "weight": torch.randn(3, 1, 3, 3), "groups": 3}
    expected = F.conv2d(**kwargs)
    with dnnl_ops.patch(), dnnl_ops.record() as report:
        output = F.conv2d(**kwargs | {marked: kwargs[marked].as_subclass(Marked)})
    assert (seen, type(output), engines(report)) == ([True], Marked, {"simd"})
    assert_close(output.as_subclass(torch.Tensor), expected)


@pytest.mark.skipif(not hasattr(torch.overrides, "redispatch_function"), reason="needs a newer torch")
def test_a_mode_that_redispatches_sees_each_call_once(image):
    class Doubling(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            with self:
                result = torch.overrides.redispatch_function(function, types, args, kwargs)
            return 2 * result if function is F.conv2d else result

    net = Net()
    with Doubling():
        expected = net(image)
        with dnnl_ops.patch():
            assert_close(net(image), expected)


def test_per_sample_gradients(image):
    def run():
        torch.manual_seed(0)
        layers = Net().layers
        call_for_per_sample_grads(layers)(image).sum().backward()
        return [parameter.grad_sample for parameter in layers.parameters()]

    expected = run()
    with dnnl_ops.patch():
        assert_close(run(), expected)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_graphs_hold_what_they_would_without_the_patch(image):
    def graphs():
        net = type("Fresh", (Net,), {})()  # TorchScript compiles a class once.
        scripts = torch.jit.script(net), torch.jit.trace(net, image)
        for script in scripts:
            torch.jit.save(script, io.BytesIO())
        traced = torch.fx.symbolic_trace(net)
        assert b"dnnl_ops" not in pickle.dumps(traced.graph.python_code("self").src)
        exported = torch.export.export(net, (image,), dynamic_shapes=({0: torch.export.Dim("batch")},))
        kinds = [[node.kind() for node in script.inlined_graph.nodes()] for script in scripts]
        return kinds, traced.code, exported.graph_module.code

    with dnnl_ops.patch():
        patched = graphs()
    assert patched == graphs()


@pytest.mark.parametrize("imported_first", [True, False])
def test_fx_quantization_and_dynamo_in_either_order_of_import(imported_first, python):
    source = f"""
        import warnings, torch, dnnl_ops
        import torch.nn.functional as F
        warnings.simplefilter("ignore")
        if {imported_first}:
            import torch.ao.quantization.quantize_fx
        dnnl_ops.patch()
        from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.last = (torch.nn.Parameter(torch.ones(2, 1, *k)) for k in ((3, 3), (3,)))

            def forward(self, x):
                x = F.avg_pool2d(F.conv2d(x, self.first, None, (1, 1), (0, 0), (1, 1), 2).relu(), 2)
                return F.conv1d(x.reshape(1, 2, 9), self.last, None, 1, 0, 1, 2)

        def quantized(x=torch.ones(1, 2, 8, 8)):
            prepared = quantize_fx.prepare_fx(Net().eval(), get_default_qconfig_mapping(), (x,))
            prepared(x)
            return quantize_fx.convert_fx(prepared).code

        patched = quantized()
        compiled = torch.compile(Net(), backend="eager", fullgraph=True)(torch.ones(1, 2, 8, 8))
        dnnl_ops.unpatch()
        print(patched == quantized(), patched.count("ops.quantized.conv"), compiled.max().item())
    """
    assert python(source).split() == ["True", "2", "27.0"]
