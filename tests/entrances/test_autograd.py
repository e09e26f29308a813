"""Everything that autograd can ask of a pool, through both entrances."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from support.calls import EVERYDAY, SOME
from support.oracle import Call, assert_same, channels_last, check, engines
from torch.autograd import forward_ad, grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import dnnl_ops
from dnnl_ops import functional

CALLS = EVERYDAY | {"mean": (Call("adaptive_avg_pool2d", (1,)), (2, 3, 5, 6))}


@pytest.fixture(autouse=True)
def on_the_simd_engine():
    with dnnl_ops.options(engine="simd"):
        yield


@pytest.fixture(params=[*SOME, "mean"])
def compare(request, level):
    """Runs `program(pool, leaf)` with and without the patch, asserts one result, and returns the report."""
    call, shape = CALLS[request.param]

    def pool(input):
        return getattr(F, call.name)(input, *call.args, **call.kwargs)

    def run(program, backward_runs_on="simd"):
        input = torch.randn(shape)
        expected = program(pool, input.clone().requires_grad_())
        with dnnl_ops.patch(level), dnnl_ops.record() as report:
            assert_close(program(pool, input.clone().requires_grad_()), expected)
        if backward_runs_on and (request.param, level) != ("mean", "aten"):  # That one is torch's own mean.
            assert backward_runs_on in engines(report, "backward")

    return run


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck_and_gradgradcheck(name, device):
    call, shape = CALLS[name]
    input = torch.randn(1, 2, *shape[2:], dtype=torch.float64).to(device).requires_grad_()
    with dnnl_ops.record() as report:
        assert torch.autograd.gradcheck(call.ours, input, fast_mode=True, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(lambda x: call.ours(x) ** 2, input, fast_mode=True)
    assert engines(report, "forward") == {"simd"} and "simd" in engines(report, "backward")


def test_second_and_third_derivatives(compare):
    def program(pool, x):
        (first,) = grad(pool(x).pow(4).sum(), x, create_graph=True)
        (second,) = grad(first.sin().sum(), x, create_graph=True)
        return [tensor / tensor.abs().max() for tensor in (first, second, *grad(second.sum(), x))]

    compare(lambda pool, x: program(pool, x.double()))


def test_a_gradient_penalty_through_onednn(onednn_library):
    def penalty(pool, x):
        (first,) = grad(pool(x, 3, 2).square().sum(), x, create_graph=True)
        return grad(first.square().sum(), x)

    input = torch.randn(2, 3, 7, 7, requires_grad=True)
    for name in ("max_pool2d", "avg_pool2d"):
        with dnnl_ops.options(engine="onednn"), dnnl_ops.record() as report:
            assert_close(penalty(getattr(functional, name), input), penalty(getattr(F, name), input))
        assert engines(report) == {"onednn"}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_forward_ad(compare):
    def program(pool, x):
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(pool(forward_ad.make_dual(x, x.detach().cos()))))

    compare(program, None)


@pytest.mark.filterwarnings("ignore:.*(performance drop|torch.jit)")
def test_torch_func(compare):
    def program(pool, x):
        def loss(x):
            return pool(x).square().sum()

        x = x.detach()
        return (
            torch.vmap(pool)(torch.stack([x, -x])),
            torch.func.grad(loss)(x),
            torch.vmap(torch.func.grad(loss))(x),
            torch.func.jvp(torch.func.grad(loss), (x,), (x.cos(),)),
            torch.func.functionalize(pool)(x),
        )

    compare(program, None)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(compare, reentrant):
    def program(pool, x):
        checkpoint(lambda x: pool(x.sin()).square(), x, use_reentrant=reentrant).sum().backward()
        return x.grad

    compare(program)


@pytest.mark.parametrize("name", [*SOME, "mean"])
def test_checkpointing_may_recompute_anywhere(name, engine):
    call, shape = CALLS[name]
    input = torch.randn(shape, requires_grad=True)
    expected = grad(call.stock(input.sin()).square().sum(), input)
    on, off = dnnl_ops.enable_auto_dnnl, dnnl_ops.disable_auto_dnnl
    for first, second, setting in (
        (on, off, engine),
        (off, on, engine),
        (on, on, "simd"),
        (on, on, "onednn"),
    ):
        first()
        loss = checkpoint(lambda x: call.ours(x.sin()).square(), input, use_reentrant=False).sum()
        second()
        with dnnl_ops.options(engine=setting):
            assert_close(grad(loss, input), expected)


def test_retain_graph(compare):
    def program(pool, x):
        loss = pool(x).square().sum()
        return grad(loss, x, retain_graph=True), grad(loss, x)

    compare(program)


def test_the_output_may_be_changed_in_place(compare):
    compare(lambda pool, x: grad(pool(x).relu_().sum(), x))


def test_an_input_that_was_changed_in_place_is_noticed():
    input = torch.randn(2, 3, 8, 8, requires_grad=True) * 1
    output = functional.max_pool2d(input, 2)
    input.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@pytest.mark.parametrize(
    ("make", "engine"),
    [
        (lambda y: y[..., :1].expand_as(y), "simd"),
        (lambda y: torch.stack([y, y], -1)[..., 1], "simd"),
        (channels_last, "simd"),
        (lambda y: torch.complex(y, y).conj().imag, None),
        (lambda y: torch._efficientzerotensor(y.shape), None),
    ],
    ids=["expanded", "strided", "channels_last", "negated view", "no memory"],
)
def test_an_unusual_gradient(compare, make, engine):
    def program(pool, x):
        output = pool(x)
        return grad(output, x, make(output.detach()))[0] + torch.zeros(x.shape)

    compare(program, engine)


def test_batched_gradients(compare):
    def program(pool, x):
        output = pool(x)
        return grad(output, x, torch.stack([output, -output]).detach(), is_grads_batched=True)

    compare(program, None)


def test_indices_take_no_gradient():
    input = torch.randn(2, 3, 8, 8, requires_grad=True)
    values, indices = functional.max_pool2d(input, 2, return_indices=True)
    assert not indices.requires_grad and "MaxPoolingFunction" in values.grad_fn.name()
    assert_same(grad(values.sum(), input)[0], F.max_unpool2d(torch.ones_like(values), indices, 2))


def test_no_gradient_for_a_window_wholly_in_padding():
    check(Call("max_pool1d", (2, 1, 1, 3)), torch.randn(2, 3, 2))
    input = torch.randn(2, 3, 2, requires_grad=True)
    output = functional.max_pool1d(input, 2, 1, 1, 3)
    outer = torch.ones_like(output, requires_grad=True)
    assert not grad(grad(output, input, outer, create_graph=True)[0].sum(), outer)[0].any()


def kept_bytes(output):
    """What the graph behind `output` holds for backward."""
    nodes, storages = [output.grad_fn], {}
    for node in nodes:
        nodes += [before for before, _ in node.next_functions if before]
        held = [getattr(node, name) for name in dir(node) if name.startswith("_saved_")]
        held += [*getattr(node, "saved_tensors", ()), *getattr(node, "__dict__", {}).values()]
        storages |= {
            t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in held if torch.is_tensor(t)
        }
    return sum(storages.values())


@pytest.mark.parametrize("name", CALLS)
def test_keeps_no_more_than_stock(name, engine):
    call, shape = CALLS[name]
    input = torch.randn(shape, requires_grad=True)
    for laid_out in (input, channels_last(input), input.mT.contiguous().mT):
        stock = kept_bytes(call.stock(laid_out))
        assert kept_bytes(call.ours(laid_out)) <= stock
        assert stock >= input.nbytes or name == "mean"


def test_backward_lets_go_of_the_input():
    input = torch.randn(2, 3, 8, 8, requires_grad=True) * 1
    output, memory = functional.max_pool2d(input, 2), weakref.ref(input.untyped_storage())
    del input
    assert memory() is not None
    output.sum().backward()
    assert memory() is None
