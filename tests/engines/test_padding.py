"""The padding kernels where random calls seldom go. test_simd.py draws those, on each instruction set."""

import itertools

import pytest
import torch
from support.oracle import Call, assert_same, channels_last, check, engines
from torch.utils.checkpoint import checkpoint

import dnnl_ops

MODES = ("reflect", "replicate", "circular")


def pad(mode, *sizes):
    return Call("pad", (sizes,), {"mode": mode})


@pytest.mark.parametrize("mode", MODES)
def test_every_small_padding_has_stocks_answer_or_its_error(mode):
    for size, before, after in itertools.product((1, 2, 4), range(-5, 6), range(-5, 6)):
        call, input = pad(mode, before, after), torch.randn(2, 3, size)
        kept = size + min(before, 0) + min(after, 0)
        try:
            expected = call.stock(input)
        except RuntimeError:
            with dnnl_ops.options(engine="simd"), pytest.raises(RuntimeError):
                call.ours(input)
        else:  # PyTorch leaves memory unwritten where it should wrap more than is kept.
            if expected.numel() and (mode != "circular" or max(before, after) <= kept):
                check(call, input)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rows_that_are_cut_into_pieces(mode, dtype):
    torch.set_num_threads(3)
    check(pad(mode, 17000, 5), torch.randn(1, 2, 40001).to(dtype))
    check(pad(mode, 3, -2, 1, 2), channels_last(torch.randn(1, 3000, 3, 13).to(dtype)))


@pytest.mark.parametrize("sizes", [(3000, 0, 0, 0), (0, 0, 0, 3000), (60, 1, 1, 60)])
@pytest.mark.parametrize("lay_out", [torch.clone, channels_last])
def test_a_long_replicated_border_sums_without_drift(sizes, lay_out):
    check(pad("replicate", *sizes), lay_out(torch.randn(1, 2, 3, 4)), grad=torch.tensor(0.1))


@pytest.mark.parametrize("mode", MODES)
def test_a_view_is_read_where_it_lies(mode, monkeypatch):
    input = torch.randn(1, 40, 50, 6).permute(0, 3, 2, 1)[..., ::2].expand(3, -1, -1, -1)
    call = pad(mode, 1, 2, 3, 0)
    monkeypatch.setattr("dnnl_ops.routing.routes._in_layout", lambda *_: pytest.fail("the view was copied"))
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        assert_same(call.ours(input), call.stock(input))
    assert engines(report) == {"simd"}


def test_circular_padding_differentiates_twice_and_falls_back():
    call, input = (
        pad("circular", 2, -1, 1, 3),
        torch.randn(1, 2, 3, 4, dtype=torch.float64, requires_grad=True),
    )
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        assert torch.autograd.gradgradcheck(call.ours, input, fast_mode=True)
        output = checkpoint(lambda x: call.ours(x).sin(), input, use_reentrant=False)
    assert engines(report) == {"simd"}
    dnnl_ops.disable_auto_dnnl()
    expected = torch.autograd.grad(call.stock(input).sin().sum(), input)
    torch.testing.assert_close(torch.autograd.grad(output.sum(), input), expected)
