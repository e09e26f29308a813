"""Inductor's C++ compiles are slow, so each test asks one graph many questions."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dnnl_ops
from dnnl_ops.compile.thin_pools import LONGEST_WINDOW
from dnnl_ops.problem.ops import OPS
from dnnl_ops.routing import routes

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def compiled(function, **settings):
    return torch.compile(function, backend="dnnl", fullgraph=True, **settings)


class Spy:
    """A user's own Inductor pass. Having no cache key, it runs at every compilation."""

    def __init__(self):
        self.calls = []

    def __call__(self, graph):
        self.calls += [str(node.target) for node in graph.nodes if node.op == "call_function"]

    def __deepcopy__(self, memo):
        return self


def with_gradients(function, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = function(*inputs)
    floats = [output for output in outputs if output.is_floating_point()]
    weights = [torch.arange(y.numel(), dtype=y.dtype, device=y.device).view(y.shape).cos() for y in floats]
    return *outputs, *torch.autograd.grad(floats, inputs, weights)


def engines(report):
    return {(row.op, row.direction): row.engine for row in report.rows}


def test_every_op_runs_on_an_engine_forward_and_backward():
    ops = [op for op in OPS.values() if op.family == "pooling" or (op.family == "padding" and op.schema)]

    def call(op, x):
        if op.family == "padding":
            return F.pad(x, (2, -1) * op.rank, op.mode)
        return getattr(F, op.name)(x, 3)

    def function(*inputs):
        return [call(op, x) for op, x in zip(ops, inputs, strict=True)]

    inputs = [torch.randn(2, 3, *[7] * op.rank) for op in ops]
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        actual = with_gradients(compiled(function), *inputs)
    torch.testing.assert_close(actual, with_gradients(function, *inputs), check_stride=True)
    kernels = {op.name for op in ops if op.aten.forward}
    assert engines(report) == {(name, way): "simd" for name in kernels for way in ("forward", "backward")}


def test_gives_eagers_answers_where_inductor_does_not():
    def function(a, b, c, d):
        return (
            F.avg_pool2d(a, 3, 2, 1, ceil_mode=True),
            *F.max_pool2d(b.mT, 5, 2, return_indices=True),
            F.max_pool2d(c, 3, 1, 1),
            F.adaptive_max_pool3d(d, 2),
        )

    inputs = [torch.randn(2, 3, 8, 6), torch.randn(2, 3, 9, 12), torch.full((1, 2, 4, 4), -torch.inf)]
    inputs.append(torch.randn(2, 4, 4, 4, 4).contiguous(memory_format=torch.channels_last_3d))
    torch.testing.assert_close(with_gradients(compiled(function), *inputs), with_gradients(function, *inputs))


def test_gives_eagers_strides_where_torchs_shape_rules_do_not():
    def function(image, indices, volume, sequence):
        unpooled = F.max_unpool2d(image, indices, 2)
        padded = [F.pad(volume, (1,) * 6, mode=mode) for mode in ("reflect", "replicate")]
        outputs = [unpooled, *padded, F.max_pool1d(sequence.detach().mT, 2)]
        return *outputs, *(output.flatten(1) for output in outputs[:2])

    image = torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    volume = torch.randn(2, 3, 4, 4, 4).contiguous(memory_format=torch.channels_last_3d)
    inputs = *F.max_pool2d(image, 2, return_indices=True), volume, torch.randn(2, 6, 3)
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs), check_stride=True)


def test_adaptive_averages_and_the_passes():
    def function(x):
        written = F.adaptive_avg_pool2d(x, (6, None))
        written += 1
        return (
            F.adaptive_avg_pool2d(x, (6, 8)),
            written,
            F.adaptive_avg_pool2d(x.relu(), 1),
            F.adaptive_avg_pool2d(x, (4, 3)),
            F.max_pool2d(x, 2),
            F.gelu(x.permute(0, 2, 3, 1)).mean((1, 2), keepdim=True).flatten(1),
            x[1:][1:] + 1,
        )

    x, spy = torch.randn(3, 5, 6, 8).contiguous(memory_format=torch.channels_last), Spy()
    before = x.clone()
    with dnnl_ops.record() as report:
        actual = compiled(function, options={"joint_custom_post_pass": spy})(x)
    torch.testing.assert_close(actual, function(x), check_stride=True)
    actual[0].zero_()
    assert torch.equal(x, before)
    assert [(row.op, row.calls) for row in report.rows] == [("adaptive_avg_pool2d", 1), ("max_pool2d", 1)]
    assert "dnnl_ops.max_pool2d.default" in spy.calls
    counts = [
        spy.calls.count(f"aten.{op}")
        for op in ("mean.dim", "slice.Tensor", "permute.default", "view.default")
    ]
    assert counts == [2, 1, 0, 0]


def test_thin_pools_are_fused_only_into_elementwise_ops():
    def function(x):
        others = [((1, LONGEST_WINDOW + 1), 1), ((1, 3),), ((1, 3), 1, (0, 1)), ((1, 3), 1, 0, 2), (2, 1)]
        kept = [F.max_pool2d(x, *arguments) for arguments in others]
        returned, rows = F.max_pool2d(x, (1, 3), 1), F.max_pool2d(x, (1, 9), 1)
        return (
            F.max_pool2d(rows[..., 1:, :], (4, 1), 1) > x[..., 4:, 8:],
            -F.max_pool3d(x, (2, 1, 1), 1),
            returned,
            *(-pooled for pooled in kept),
        )

    x = torch.randn(2, 3, 8, LONGEST_WINDOW + 3)
    x[0, 0, 5, 9], x[1, 1] = torch.nan, -torch.inf
    with dnnl_ops.record() as report:
        actual = compiled(function)(x)
    torch.testing.assert_close(actual, function(x), rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert sum(row.calls for row in report.rows) == 6


def test_one_graph_serves_all_sizes():
    def function(x):
        pooled = F.max_pool2d(x, 3, 2, 1, ceil_mode=True)
        return F.avg_pool2d(pooled, 2), F.adaptive_avg_pool2d(x[1:][1:], (x.shape[2] // 2, 3))

    fast = compiled(function, dynamic=True)
    with_gradients(fast, torch.randn(5, 3, 20, 17))
    for shape in [(4, 2, 11, 30), (7, 5, 16, 16), (6, 6, 33, 9)]:
        x = torch.randn(shape)
        with torch.compiler.set_stance("fail_on_recompile"), dnnl_ops.record() as report:
            actual = with_gradients(fast, x)
        torch.testing.assert_close(actual, with_gradients(function, x))
        assert len(report.rows) == 6


def test_follows_the_switch_and_falls_back_without_recompiling(monkeypatch):
    def function(x):
        return (F.max_pool2d(x, 2),)

    def engines_used():
        with dnnl_ops.record() as report:
            actual = with_gradients(fast, x)
        torch.testing.assert_close(actual, with_gradients(function, x))
        return [row.engine for row in report.rows]

    def fail(*args):
        raise RuntimeError("a broken engine")

    fast, x = compiled(function), torch.randn(2, 8, 32, 32)
    assert engines_used() == ["simd"] * 2
    with torch.compiler.set_stance("fail_on_recompile"):
        dnnl_ops.disable_auto_dnnl()
        assert engines_used() == ["stock"] * 2
        dnnl_ops.enable_auto_dnnl()
        for route in (routes.ForwardRoute, routes.BackwardRoute):
            monkeypatch.setattr(route, "launch", fail)
        with dnnl_ops.options(strict=False):
            assert engines_used() == ["stock"] * 2


@pytest.mark.parametrize("level", ["functional", "aten"])
def test_while_patched(level):
    model, x = nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(2)), torch.randn(2, 8, 32, 32)
    with dnnl_ops.patch(level=level), dnnl_ops.options(engine="simd"):
        fast = compiled(model)
        fast(x)
        with dnnl_ops.record() as report:
            actual = fast(x)
    torch.testing.assert_close(actual, model(x))
    assert [(row.engine, row.calls) for row in report.rows] == [("simd", 1)] * 2


def test_takes_inductors_settings_and_leaves_them_as_they_were():
    from torch._inductor import config, decomposition

    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 1)
    )
    x, spy = torch.randn(1, 3, 16, 16), Spy()
    with config.patch(joint_custom_post_pass=spy, freezing=True), torch.no_grad():
        before = config.get_config_copy(), dict(decomposition.select_decomp_table())
        fast = compiled(model.eval(), mode="reduce-overhead")
        torch.testing.assert_close(fast(x), model(x), check_stride=True)
        assert (config.get_config_copy(), decomposition.select_decomp_table()) == before
        with torch.profiler.profile() as profile:
            fast(x)
    assert "dnnl_ops.max_pool2d.default" in spy.calls
    assert [event.name for event in profile.events()].count("mkldnn::_convolution_pointwise") == 2
    with pytest.raises(RuntimeError, match="Unexpected optimization option typo"):
        compiled(lambda x: x + 1, options={"typo": True})(x)
