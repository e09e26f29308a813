"""The patch reaches every op, can be undone, and changes nothing else."""

import inspect
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from support.calls import EVERYDAY
from support.oracle import assert_same, channels_last, engines
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import dnnl_ops
import dnnl_ops.stock
from dnnl_ops.engines import stock


@pytest.fixture(autouse=True)
def on_the_simd_engine():
    with dnnl_ops.options(engine="simd"):
        yield


class Everything(nn.Module):
    """Every function that the patch replaces, and those that are built on them."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.ReflectionPad2d(1), nn.MaxPool2d(2), nn.AvgPool2d(2, 1))

    def forward(self, volume):
        plane, line = volume[:, :, 0], volume[:, :, 0, 0]
        return (
            self.layers(plane),
            F.max_pool1d(line, 2),
            F.max_pool2d(plane, 3, stride=2, padding=1),
            F.max_pool3d(volume, [1, 2, 2], ceil_mode=True),
            F.max_pool2d(plane, 2, return_indices=True)[1],
            F.max_pool1d_with_indices(line, 2)[1],
            F.avg_pool1d(line, 2),
            F.avg_pool2d(plane, 3, count_include_pad=False),
            F.avg_pool3d(volume, 2),
            F.adaptive_max_pool1d(line, 3),
            F.adaptive_max_pool2d(plane, 3, return_indices=True)[1],
            F.adaptive_max_pool3d(volume, 3),
            F.adaptive_avg_pool1d(line, 3),
            F.adaptive_avg_pool2d(plane, 1),
            F.adaptive_avg_pool3d(volume, 3),
            F.pad(line, [1, 2], mode="reflect"),
            F.pad(plane, [1, 2]),
            F.lp_pool2d(plane, 2.0, 2),
        )


@pytest.fixture
def volume():
    return torch.randn(2, 3, 4, 6, 8)


def call_through_torch(call, input):
    return getattr(F, call.name)(input, *call.args, **call.kwargs)


@pytest.mark.parametrize("name", EVERYDAY)
def test_reaches_the_op_forward_and_backward(name, level):
    call, shape = EVERYDAY[name]
    input = torch.randn(shape, requires_grad=True)
    expected = call.stock(input)
    grad = torch.randn_like(expected)
    with dnnl_ops.patch(level), dnnl_ops.record() as report:
        output = call_through_torch(call, input)
        gradient = torch.autograd.grad(output, input, grad)
    assert_close((output, gradient), (expected, torch.autograd.grad(expected, input, grad)))
    assert [(row.direction, row.engine, row.calls) for row in report.rows] == [
        ("forward", "simd", 1),
        ("backward", "simd", 1),
    ]


def test_both_levels_together_route_a_call_once(recent_torch, volume):
    dnnl_ops.patch()
    with dnnl_ops.record() as once:
        Everything()(volume)
    dnnl_ops.patch("aten")
    with dnnl_ops.record() as both:
        Everything()(volume)
    assert [(row.op, row.calls) for row in both.rows] == [(row.op, row.calls) for row in once.rows]


def is_patched():
    with dnnl_ops.record() as report:
        nn.MaxPool2d(2)(torch.ones(1, 1, 4, 4))
    return bool(report.rows)


def test_is_idempotent_and_can_be_undone(level):
    before = dict(vars(F))
    dnnl_ops.patch(level)
    dnnl_ops.patch(level)
    assert is_patched()
    dnnl_ops.unpatch()
    dnnl_ops.unpatch()
    assert not is_patched()
    assert all(vars(F)[name] is value for name, value in before.items())
    assert F.max_pool2d.__module__ == "torch.nn.functional"


def test_a_block_restores_what_was_before(level):
    with pytest.raises(KeyError), dnnl_ops.patch(level):
        with dnnl_ops.patch():
            pass
        assert is_patched()
        raise KeyError
    assert not is_patched()


def test_a_bad_level_lists_the_good_ones():
    with pytest.raises(ValueError, match="'kernel', but must be one of: functional, aten"):
        dnnl_ops.patch("kernel")


def test_backward_after_unpatch(level, volume):
    volume.requires_grad_()
    with dnnl_ops.patch(level):
        output = F.max_pool3d(volume, 2)
    assert_close(*(torch.autograd.grad(y.sum(), volume) for y in (output, F.max_pool3d(volume, 2))))


def test_the_functions_look_as_they_did():
    dnnl_ops.patch()
    for name, original in stock.FUNCTIONS.items():
        patched = getattr(F, name)
        assert (patched.__name__, patched.__doc__) == (original.__name__, original.__doc__)
        assert patched in {original} and original in {patched}
    assert list(inspect.signature(F.pad).parameters) == ["input", "pad", "mode", "value"]


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x: F.lp_pool1d(x[0], 2, 3), "avg_pool1d"),
        (lambda x: F.lp_pool2d(x, 2, 2), "avg_pool2d"),
        (lambda x: F.lp_pool3d(x, 2, 2), "avg_pool3d"),
        (lambda x: F.interpolate(x, size=(4, 3), mode="area"), "adaptive_avg_pool2d"),
        (lambda x: F.local_response_norm(x, 2), "avg_pool3d"),
        (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), "max_pool2d"),
        (lambda x: F.max_unpool1d(*F.max_pool1d(x[0], 2, return_indices=True), 2), "max_pool1d"),
        (lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2), "max_pool3d"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_built_on_pooling(function, op, level):
    input = torch.randn(2, 4, 6, 8, requires_grad=True)
    expected = function(input)
    with dnnl_ops.patch(level), dnnl_ops.record() as report:
        output = function(input)
        gradient = torch.autograd.grad(output.sum(), input)
    assert_close((output, gradient), (expected, torch.autograd.grad(expected.sum(), input)))
    seen = op if level == "functional" else op.replace("1d", "2d")
    assert [(row.op, row.engine) for row in report.rows] == [(seen, "simd")] * 2


def targets(graph):
    return [node.target for node in graph.nodes if node.op == "call_function"]


def kinds(graph):
    return [node.kind() for node in graph.nodes()]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "convert", [lambda m, x: torch.jit.script(m), torch.jit.trace], ids=["script", "trace"]
)
def test_torchscript(convert, level, volume):
    # A class of its own for each, since TorchScript compiles a class once.
    with dnnl_ops.patch(level):
        module = convert(type("Patched", (Everything,), {})(), volume)
        assert_close(module(volume), Everything()(volume))
    plain = convert(type("Plain", (Everything,), {})(), volume)
    assert kinds(module.inlined_graph) == kinds(plain.inlined_graph)
    saved = io.BytesIO()
    torch.jit.save(module, saved)
    assert_close(torch.jit.load(io.BytesIO(saved.getvalue()))(volume), Everything()(volume))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_fx(level, volume):
    before = torch.fx.symbolic_trace(Everything())
    with dnnl_ops.patch(level):
        traced = torch.fx.symbolic_trace(Everything())
        with dnnl_ops.record() as report:
            assert_close(traced(volume), before(volume))
        saved = pickle.dumps(traced)
    assert engines(report) == {"simd"}
    assert targets(traced.graph) == targets(before.graph)
    assert_close(torch.jit.script(traced)(volume), before(volume))
    assert b"dnnl_ops" not in saved
    assert_close(pickle.loads(saved)(volume), Everything()(volume))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict, level, volume):
    shapes = ({0: torch.export.Dim("batch")},)
    with dnnl_ops.patch(level):
        program = torch.export.export(Everything(), (volume,), dynamic_shapes=shapes, strict=strict)
        assert_close(program.module()(volume), Everything()(volume))
    plain = torch.export.export(Everything(), (volume,), dynamic_shapes=shapes, strict=strict)
    assert targets(program.graph) == targets(plain.graph)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_export_to_core_aten(level, volume):
    def decomposed():
        return targets(torch.export.export(Everything(), (volume,)).run_decompositions().graph)

    with dnnl_ops.patch(level):
        patched = decomposed()
    assert patched == decomposed()


def test_compile_in_inference_mode_sees_the_same_graph(level, volume):
    def graph():
        graphs = []
        backend = aot_autograd(fw_compiler=lambda module, _: graphs.append(module.graph) or module)
        torch.compiler.reset()
        with torch.inference_mode():
            torch.compile(lambda x: F.adaptive_avg_pool3d(F.max_pool3d(x, 2), 1), backend=backend)(volume)
        return targets(*graphs)

    with dnnl_ops.patch(level):
        patched = graph()
    assert patched == graph()


def test_compile(level, volume):
    def run(module):
        outputs = module(volume)
        return outputs, torch.autograd.grad(sum(y.sum() for y in outputs if y.requires_grad), volume)

    volume.requires_grad_()
    expected = run(Everything())
    torch.compiler.reset()
    compiled = torch.compile(Everything(), fullgraph=True, backend="aot_eager")
    with dnnl_ops.patch(level):
        assert_close(run(compiled), expected)
    assert_close(run(compiled), expected)


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"])
@pytest.mark.parametrize(
    "home", [F, dnnl_ops.functional, dnnl_ops.stock], ids=["patched", "ours", "imported early"]
)
def test_compile_of_a_function_that_is_held(home, name, volume):
    torch.compiler.reset()
    dnnl_ops.patch()
    function, expected = getattr(home, name), stock.FUNCTIONS[name](volume[0], 2)
    for held in (function, lambda x, size: function(x, size)):
        assert_close(torch.compile(held, fullgraph=True, backend="eager")(volume[0], 2), expected)


@pytest.mark.filterwarnings("error")
def test_the_compiler_does_not_trace_our_insides_from_a_frame_that_it_skips(level, volume):
    graphs = []

    @torch.compiler.disable(recursive=False)
    def skipped(x):
        output = F.max_pool3d(x, 2)
        return output, *torch.autograd.grad(output, x, output)

    torch.compiler.reset()
    compiled = torch.compile(lambda x: skipped(x), backend=lambda graph, _: graphs.append(graph) or graph)
    expected = skipped(volume.requires_grad_())
    with dnnl_ops.patch(level), dnnl_ops.record() as report:
        assert_close(compiled(volume), expected)
    assert not graphs
    assert [row.engine for row in report.rows] == ["simd", "simd"]


class Holder(nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.functions = functions


def test_pickle():
    def every_function():
        return [getattr(F, name) for name in stock.FUNCTIONS]

    # Stock's own max pools do not pickle, but for their _with_indices forms.
    early = Holder([F.pad, F.avg_pool1d, F.avg_pool2d, F.adaptive_avg_pool2d, F.max_pool2d_with_indices])
    with dnnl_ops.patch():
        late = Holder(every_function())
        saved = [pickle.dumps(holder) for holder in (early, late)]
    saved.append(pickle.dumps(late))
    assert [pickle.loads(data).functions for data in saved] == [early.functions, *[every_function()] * 2]
    assert b"dnnl_ops" not in b"".join(saved)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_function_kept_from_before_the_patch_loads_as_itself_with_the_patch_or_without(protocol):
    early = F.interpolate
    with dnnl_ops.patch():
        saved = pickle.dumps(early, protocol)
        assert pickle.loads(saved) is early
    assert b"dnnl_ops" not in saved
    assert pickle.loads(saved) is early
    assert (early.__module__, early.__qualname__) == ("torch.nn.functional", "interpolate")
    assert pickle.loads(b"cdnnl_ops.stock\ninterpolate\n.") is early  # as release 0.2 wrote it


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_autocast(dtype, level, device):
    for name, (call, shape) in EVERYDAY.items():
        for kwargs in ({}, {"return_indices": True})[: 1 + ("max" in name)]:
            input = torch.randn(shape).to(dtype)
            with torch.autocast("cpu", torch.bfloat16):
                expected = stock.FUNCTIONS[call.name](input, *call.args, **call.kwargs, **kwargs)
            with (
                dnnl_ops.patch(level),
                torch.autocast(device.type, torch.bfloat16),
                dnnl_ops.record() as report,
            ):
                output = getattr(F, call.name)(input.to(device), *call.args, **call.kwargs, **kwargs)
            assert_close(output, expected, check_device=False, msg=lambda text, name=name: f"{name}: {text}")
            assert engines(report) == {"simd"}


def test_a_subclass_sees_the_same_functions_and_keeps_its_type(level, volume):
    def run():
        seen = []

        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                seen.append(function)
                return super().__torch_function__(function, types, args, kwargs)

        outputs = Everything()(volume.as_subclass(Watched))
        assert {type(output) for output in outputs} == {Watched}
        return list(seen), [output.as_subclass(torch.Tensor) for output in outputs]

    functions, expected = run()
    with dnnl_ops.patch(level), dnnl_ops.record() as report:
        seen, outputs = run()
    assert seen == functions
    assert_close(outputs, expected)
    assert engines(report) == {"simd"}


class FunctionLog(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **kwargs or {})


class DispatchLog(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", [FunctionLog, DispatchLog])
def test_a_mode_sees_the_same_calls(kind, training, level, volume):
    def run():
        mode, model = kind(), Everything()
        mode.seen = []
        with mode:
            outputs = model(volume)
            if training:
                outputs = torch.autograd.grad(sum(y.sum() for y in outputs if y.requires_grad), volume)
        return mode.seen, outputs

    volume.requires_grad_(training)
    calls, expected = run()
    with dnnl_ops.patch(level), dnnl_ops.record():
        seen, outputs = run()
    assert seen == calls
    assert_close(outputs, expected)


def test_meta_and_fake_tensors(level, volume):
    def run():
        with FakeTensorMode() as mode:
            fakes = Everything()(channels_last(mode.from_tensor(volume)))
        outputs = *fakes, *Everything()(volume.to("meta"))
        return [(type(y), y.shape, y.stride(), y.dtype, y.device) for y in outputs]

    expected = run()
    with dnnl_ops.patch(level):
        assert run() == expected


def test_inference_mode(level, volume):
    expected = Everything()(volume)
    with dnnl_ops.patch(level), dnnl_ops.record() as report:
        with torch.inference_mode():
            inside, frozen = Everything()(volume), volume.clone()
        outside = Everything()(frozen)
    assert_close((inside, outside), (expected, expected))
    assert all(y.is_inference() for y in inside) and not any(y.is_inference() for y in outside)
    assert engines(report) == {"simd"}


@pytest.mark.filterwarnings("ignore:.*(nested|quantize)")
@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda x: torch.complex(x, x).conj().imag, torch.clone),
        (torch.Tensor.to_mkldnn, torch.Tensor.to_dense),
        (lambda x: torch.quantize_per_tensor(x, 0.05, 101, torch.quint8), torch.dequantize),
    ],
    ids=["negated view", "mkldnn", "quantized"],
)
def test_tensors_that_are_not_plain_bytes(make, read, level, volume):
    input = make(volume[0])
    for name in ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"):
        with dnnl_ops.patch(level):
            output = getattr(F, name)(input, 2)
        expected = getattr(F, name)(input, 2)
        assert (output.dtype, output.layout) == (expected.dtype, expected.layout)
        assert_close(read(output), read(expected))


def test_a_tensor_whose_memory_was_freed_raises(level, engine, volume):
    """FSDP leaves its parameters so."""
    volume.untyped_storage().resize_(0)
    for function in (F.max_pool3d, F.avg_pool3d):
        with pytest.raises(RuntimeError, match="not allocated"):
            function(volume, 2)
    with dnnl_ops.patch(level):
        for function in (F.max_pool3d, F.avg_pool3d):
            with pytest.raises(RuntimeError, match="not allocated"):
                function(volume, 2)


def test_a_default_device_does_not_hide_the_call(level, volume):
    with dnnl_ops.patch(level), torch.device("cpu"), dnnl_ops.record() as report:
        output = F.max_pool3d(volume, 2)
    assert_same(output, F.max_pool3d(volume, 2))
    assert engines(report) == {"simd"}
