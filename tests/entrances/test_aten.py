"""The aten entrance, which patch(level="aten") and the device share."""

import pytest
import torch
import torch.nn.functional as F
from support.calls import EVERYDAY
from support.oracle import Call, channels_last, check, engines
from torch.testing import assert_close

import dnnl_ops
from dnnl_ops.problem.ops import OPS

pytestmark = pytest.mark.usefixtures("recent_torch")
SHORTCUTS = [name for name, op in OPS.items() if op.family == "pooling" and op.aten.composite]


@pytest.mark.parametrize("name", EVERYDAY)
def test_each_op_has_stocks_answer_and_gradient(name, device):
    call, shape = EVERYDAY[name]
    for dtype in (torch.float32, torch.bfloat16):
        input = torch.randn(shape).to(device, dtype)
        for laid_out in (input, channels_last(input), input[0]):
            assert engines(check(call, laid_out, aten=True), "backward") == {"simd"}
            check(call, laid_out, aten=True, backward=False)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", EVERYDAY)
def test_each_op_passes_gradcheck(name):
    call, shape = EVERYDAY[name]
    input = torch.randn(1, 2, *shape[2:], dtype=torch.float64, requires_grad=True)
    with dnnl_ops.patch("aten"), dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        assert torch.autograd.gradcheck(call.stock, input, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(call.stock, input, fast_mode=True)
    assert engines(report, "backward") >= {"simd"}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_composite_that_needs_no_gradient_runs_whole(name, mode, engine, device):
    """Else a max pool would find indices, which oneDNN cannot, and a mean would reach no pooling kernel."""
    call = Call(name, (1 if "adaptive" in name else 2,))
    input = torch.randn(2, 3, *[4] * call.rank)
    expected = call.stock(input)
    with dnnl_ops.patch("aten"), mode(), dnnl_ops.record() as report:
        assert_close(call.stock(input.to(device, copy=True)).cpu(), expected)
    assert [(row.op, row.engine) for row in report.rows] == [(name, engine)]


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_composite_that_needs_a_gradient_gets_it(name, device):
    call = Call(name, (1 if "adaptive" in name else 2,))
    input = torch.randn(2, 3, *[4] * call.rank, requires_grad=True)
    expected = torch.autograd.grad(call.stock(input).square().sum(), input)
    with dnnl_ops.patch("aten"), dnnl_ops.options(engine="simd"):
        assert_close(torch.autograd.grad(call.stock(input.to(device)).square().sum(), input), expected)


def test_a_composite_runs_whole_on_a_subclass():
    class Tagged(torch.Tensor):
        pass

    with dnnl_ops.patch("aten"), dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        output = F.max_pool1d(torch.arange(4.0).view(1, 4).as_subclass(Tagged), 2)
    assert (type(output), output.tolist()) == (Tagged, [[1, 3]])
    assert [(row.op, row.engine) for row in report.rows] == [("max_pool1d", "simd")]


def test_other_devices_pass_in_inference_mode():
    with dnnl_ops.patch("aten"), torch.inference_mode(), dnnl_ops.record() as report:
        assert F.max_pool2d(torch.empty(1, 3, 8, 8, device="meta"), 2).shape == (1, 3, 4, 4)
    assert not report.rows


def test_the_device_keeps_its_kernels_when_the_patch_goes(dpcpp):
    with dnnl_ops.patch("aten"):
        pass
    with torch.inference_mode(), dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        torch.max_pool1d(torch.ones(1, 3, 8), 2)
        torch.max_pool1d(torch.ones(1, 3, 6, device=dpcpp), 2)
    assert [(row.op, row.shape, row.engine) for row in report.rows] == [("max_pool1d", (1, 3, 6), "simd")]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "convert",
    [
        lambda model, x: lambda x, pool=F.avg_pool2d: pool(torch.max_pool2d(x, 2), 2),
        lambda model, x: torch.jit.script(model),
        torch.jit.trace,
        lambda model, x: torch.export.export(model, (x,)).module(),
    ],
    ids=["early import", "scripted", "traced", "exported"],
)
def test_reaches_what_was_made_before_the_patch(convert):
    model, input = torch.nn.Sequential(torch.nn.MaxPool2d(2), torch.nn.AvgPool2d(2)), torch.randn(2, 3, 8, 8)
    made, leaf = convert(model, input), input.clone().requires_grad_()
    expected = model(input), torch.autograd.grad(model(leaf).sum(), leaf)
    with dnnl_ops.patch("aten"), dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        for _ in range(3):  # TorchScript optimises a graph after it has seen it run.
            assert_close((made(input), torch.autograd.grad(made(leaf).sum(), leaf)), expected)
    assert {(row.op, row.direction, row.engine) for row in report.rows} == {
        (op, direction, "simd")
        for op in ("max_pool2d", "avg_pool2d")
        for direction in ("forward", "backward")
    }


def test_a_backward_call_that_does_not_fit_gets_stocks_error():
    input, grad = torch.randn(1, 2, 8, 8), torch.randn(1, 2, 4, 4)
    backward = torch.ops.aten.avg_pool2d_backward
    dnnl_ops.patch("aten")
    for wrong in (grad[..., 1:], grad.double(), grad[0, 0]):
        with dnnl_ops.options(engine="simd"), pytest.raises(RuntimeError, match=r"(?i)expected"):
            backward(wrong, input, (2, 2), (2, 2), (0, 0), False, True, None)
