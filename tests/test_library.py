"""torch.ops.dnnl_ops.*"""

import importlib

import pytest
import torch
from support.calls import EVERYDAY
from support.oracle import assert_same, channels_last, engines, parts
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import dnnl_ops
from dnnl_ops.problem.ops import FAMILIES
from dnnl_ops.problem.ops import OPS as EVERY_OP

OPS = {name: EVERY_OP[name] for name in EVERYDAY}
FORMS = [*OPS, *(f"{name}_with_indices" for name in OPS if "max" in name)]
EVERY_CHECK = ("test_schema", "test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic")


@pytest.fixture(autouse=True)
def registered(recent_torch):
    importlib.import_module("dnnl_ops.library")
    with dnnl_ops.options(engine="simd"):
        yield


def sample(form):
    """The op, an input, and aten's arguments."""
    op = OPS[form.removesuffix("_with_indices")]
    call, shape = EVERYDAY[op.name]
    input = torch.randn(shape)
    args = FAMILIES[op.family][call.name](input, *call.args, **call.kwargs)[3]
    return op, input, op.check(input, (), args, False).args


def ours(name):
    return getattr(torch.ops.dnnl_ops, name)


@pytest.mark.parametrize("form", FORMS)
def test_stocks_answer_and_gradient(form, device):
    op, plain, args = sample(form)
    for input in (plain, channels_last(plain), plain[0]):
        leaves = input.detach().requires_grad_(), input.to(device).detach().requires_grad_()
        with dnnl_ops.record() as report:
            result = ours(form)(leaves[1], *args)
            grad = torch.randn(parts(result)[0].shape)
            gradient = torch.autograd.grad(parts(result)[0], leaves[1], grad.to(device))
        expected = op.stock_forward(leaves[0], (), args, form != op.name)
        assert_close(result, expected, check_device=False)
        assert_close(gradient, torch.autograd.grad(parts(expected)[0], leaves[0], grad), check_device=False)
        assert engines(report, "forward") == engines(report, "backward") == {"simd"}
        assert parts(result)[0].device == gradient[0].device == leaves[1].device


@pytest.mark.parametrize("form", FORMS)
def test_opcheck(form):
    _, input, args = sample(form)
    torch.library.opcheck(
        ours(form).default, (channels_last(input).requires_grad_(), *args), test_utils=EVERY_CHECK
    )


@pytest.mark.parametrize("name", OPS)
def test_opcheck_of_the_backward_op(name):
    op, input, args = sample(name)
    output, indices = parts(op.stock_forward(input, (), args, "max" in name))
    arguments = output.requires_grad_(), input, *args, *([] if indices is None else [indices])
    # The forward op's check has traced it already.
    torch.library.opcheck(ours(f"{name}_backward").default, arguments, test_utils=EVERY_CHECK[:3])


@pytest.mark.parametrize("form", ["avg_pool2d", "max_pool1d_with_indices", "reflection_pad3d"])
def test_opcheck_of_the_out_form(form):
    _, input, args = sample(form)
    outs = dict(zip(("out", "indices"), parts(ours(form)(input, *args)), strict=True))
    outs = {name: torch.zeros_like(tensor) for name, tensor in outs.items() if tensor is not None}
    # AOT autograd traces only an out= form that has the tag which library.py withholds.
    torch.library.opcheck(ours(form).out, (input, *args), outs, test_utils=EVERY_CHECK[:3])


@pytest.mark.parametrize("switch", [dnnl_ops.enable_auto_dnnl, dnnl_ops.disable_auto_dnnl])
@pytest.mark.parametrize("form", FORMS)
def test_the_fake_kernel_gives_the_real_strides(form, switch):
    op, plain, args = sample(form)

    def described(input):
        output, indices = parts(ours(form)(input, *args))
        found = [output] if indices is None else [output, indices]
        if indices is not None or "max" not in form:
            found.append(ours(f"{op.name}_backward")(output, input, *args, *found[1:]))
        return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in found]

    switch()
    for input in (
        plain,
        channels_last(plain)[:1, :1],
        channels_last(plain)[0],
        plain.mT.contiguous().mT,
        plain[:0],
    ):
        with FakeTensorMode() as mode:
            expected = described(mode.from_tensor(input))
        assert described(input) == expected


@pytest.mark.parametrize(
    "name", ["max_pool1d", "avg_pool1d", "adaptive_max_pool1d_with_indices", "reflection_pad1d"]
)
def test_double_backward(name):
    _, input, args = sample(name)
    leaf = input[:1, :2].double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: parts(ours(name)(x, *args))[0] ** 2, leaf)


def test_defaults_are_atens():
    input = torch.randn(2, 3, 8, 8, requires_grad=True)
    for name in ("max_pool2d", "avg_pool2d"):
        outputs = ours(name)(input, 2), getattr(torch.ops.aten, name)(input, 2)
        assert_close(*outputs)
        assert_close(*(torch.autograd.grad(output.sum(), input) for output in outputs))


def test_a_bad_call_raises_on_real_and_fake_tensors():
    input = torch.randn(2, 3, 8, 8)
    with FakeTensorMode() as mode, pytest.raises(RuntimeError, match="max_pool2d: the window is larger"):
        ours("max_pool2d")(mode.from_tensor(input), 9)
    with pytest.raises(RuntimeError, match="Output size is too small"):
        ours("max_pool2d")(input, 9)
    with pytest.raises(RuntimeError, match="the gradient has shape"):
        ours("adaptive_avg_pool2d_backward")(input, input, (4, 4))
    with pytest.raises(RuntimeError, match="indices"):
        ours("adaptive_max_pool2d_backward")(input, input, (8, 8), torch.zeros(3, dtype=torch.int64))


def test_indices_outside_the_plane_send_no_gradient():
    input = torch.randn(2, 19, 8, 40)
    for laid_out in (input, channels_last(input)):
        for index in (-1, 320, -(2**31), 2**31, 2**40 + 320):
            indices = torch.full((2, 19, 4, 20), index)
            gradient = ours("adaptive_max_pool2d_backward")(
                torch.ones(2, 19, 4, 20), laid_out, (4, 20), indices
            )
            assert_same(gradient, torch.zeros_like(input))


def test_every_form_shares_one_shape_check(monkeypatch, fresh_routes):
    def refuse(*args, **kwargs):
        raise LookupError

    monkeypatch.setattr(type(OPS["reflection_pad1d"]), "check", refuse)
    input, op = torch.randn(1, 1, 4), ours("reflection_pad1d")
    for form in (
        lambda: dnnl_ops.functional.reflection_pad1d(input, 1),
        lambda: op(input, (1, 1)),
        lambda: op(input.to("meta"), (1, 1)),
        lambda: op(input, (1, 1), out=torch.empty(0)),
        lambda: ours("reflection_pad1d_backward")(input, input, (0, 0)),
    ):
        with pytest.raises(LookupError):
            form()


@pytest.mark.parametrize("form", FORMS)
def test_the_out_form(form, device):
    _, input, args = sample(form)
    for laid_out in (input.to(device), channels_last(input).to(device)):
        expected = [tensor for tensor in parts(ours(form)(laid_out, *args)) if tensor is not None]
        outs = {name: tensor.new_empty(0) for name, tensor in zip(("out", "indices"), expected, strict=False)}
        with dnnl_ops.record() as report:
            result = ours(form)(laid_out, *args, **outs)
        assert parts(result)[0] is outs["out"]
        assert_close(list(outs.values()), expected, rtol=0, atol=0, check_stride=True)
        assert engines(report) == {"simd"}
