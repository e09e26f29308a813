"""The out= forms."""

import pytest
import torch
from support.oracle import assert_same, channels_last, engines

import dnnl_ops
from dnnl_ops import functional

FORMS = {
    "reflection_pad2d": (functional.reflection_pad2d, torch.ops.aten.reflection_pad2d, (1, 2, -1, 3)),
    "avg_pool2d": (functional.avg_pool2d, torch.ops.aten.avg_pool2d, (2, 2)),
}


@pytest.fixture(params=FORMS)
def pool(request):
    """Our op, with stock's as its attribute. Whole numbers keep an average of four exact."""
    ours, stock, argument = FORMS[request.param]

    def call(input, **out):
        return ours(input, argument, **out)

    call.stock = lambda input, **out: stock(input, argument, **out)
    with dnnl_ops.options(engine="simd"):
        yield call


@pytest.fixture
def input():
    return torch.randint(99, (2, 3, 6, 8)).float()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize(
    "make",
    [
        torch.zeros_like,
        lambda like: like.new_empty(0),
        lambda like: channels_last(like * 0),
        lambda like: like.new_zeros(*like.shape, 2)[..., 1],
    ],
    ids=["alike", "empty", "channels_last", "strided"],
)
def test_the_result_lands_in_out(pool, input, make, layout, device):
    expected = pool.stock(layout(input))
    out = make(expected.to(device))
    strides, version = out.stride() if out.numel() else expected.stride(), out._version
    with dnnl_ops.record() as report:
        assert pool(layout(input).to(device), out=out) is out
    assert_same(out, expected)
    assert out.stride() == strides and out._version > version
    assert engines(report) == {"simd"}


def test_out_may_be_on_the_other_host_device(pool, input, dpcpp):
    for here, there in (("cpu", dpcpp), (dpcpp, "cpu")):
        assert_same(pool(input.to(here), out=torch.empty(0, device=there)), pool.stock(input))


def test_another_shape_is_resized_with_torchs_warning(pool, input):
    out = torch.zeros(5)
    with pytest.warns(UserWarning, match="An output with one or more elements was resized"):
        pool(input, out=out)
    assert_same(out, pool.stock(input))


def test_a_slice_of_a_larger_tensor_leaves_the_rest_alone(pool, input):
    expected = pool.stock(input)
    whole = torch.zeros(3, *expected.shape)
    pool(input, out=whole[1])
    assert_same(whole, torch.stack([expected * 0, expected, expected * 0]))


def test_a_wrong_dtype_is_refused(pool, input):
    with pytest.raises(RuntimeError, match=r"Expected out tensor to have dtype torch\.float32"):
        pool(input, out=torch.empty(0, dtype=torch.float64))


def test_an_overlap_is_refused(pool, input):
    shape = pool.stock(input).shape
    memory = torch.zeros(2000)
    inside = memory[: input.numel()].view_as(input).copy_(input)
    for out in (memory[5 : 5 + shape.numel()].view(shape), memory[:0], inside):
        with pytest.raises(RuntimeError, match="out overlaps the input"):
            pool(inside, out=out)
    with pytest.raises(RuntimeError, match="out overlaps itself"):
        pool(input, out=torch.zeros(1).expand(shape))
    assert_same(inside, input)


def test_cells_that_only_interleave_are_no_overlap(pool, input):
    expected, memory = pool.stock(input), torch.zeros(2000, 2)
    inside = memory[: input.numel(), 0].view_as(input).copy_(input)
    assert_same(pool(inside, out=memory[: expected.numel(), 1].view_as(expected)), expected)


def test_autograd_is_refused(pool, input):
    with pytest.raises(RuntimeError, match="don't support automatic differentiation"):
        pool(input.requires_grad_(), out=torch.empty(0))
    with torch.no_grad():
        assert_same(pool(input, out=torch.empty(0)), pool.stock(input))


def test_an_inference_tensor_is_written_only_in_inference_mode(pool, input):
    with torch.inference_mode():
        out = pool(input, out=torch.empty(0))
    assert_same(out, pool.stock(input))
    with pytest.raises(RuntimeError, match="inference tensor"):
        pool(input, out=out)


def test_what_no_engine_takes_goes_to_stock(pool, input):
    for other in (input.long(), torch.complex(input, input).conj().imag, input[:0]):
        with dnnl_ops.record() as report:
            assert_same(pool(other, out=other.new_empty(0)), pool.stock(other))
        assert engines(report) == {"stock"}


def test_a_bad_call_raises_stocks_error_and_leaves_out_alone(pool, input):
    out = torch.ones(3)
    with pytest.raises(RuntimeError) as stock:
        pool.stock(input[..., :1], out=out)
    with pytest.raises(RuntimeError) as ours:
        pool(input[..., :1], out=out)
    assert str(ours.value) == str(stock.value)
    assert out.tolist() == [1, 1, 1]
