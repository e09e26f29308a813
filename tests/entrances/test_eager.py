"""What stock checks or handles in a call's arguments, and that watching a call changes nothing."""

import pytest
import torch
import torch.nn.functional as F
from support.calls import EVERYDAY, SOME
from support.oracle import assert_same, channels_last, engines

import dnnl_ops
from dnnl_ops import functional


@pytest.mark.parametrize("name", SOME)
def test_a_view_of_freed_storage_never_reaches_an_engine(name, engine, monkeypatch):
    def refuse(*_):
        raise RuntimeError("stock's turn")  # Some of PyTorch's own kernels would crash.

    call, shape = EVERYDAY[name]
    whole = torch.randn(shape)
    view = whole[1:]
    whole.untyped_storage().resize_(0)
    monkeypatch.setattr("dnnl_ops.routing.execute.to_stock", refuse)
    monkeypatch.setattr("dnnl_ops.entrances.eager.to_stock", refuse)
    with pytest.raises(RuntimeError, match="stock's turn"):
        call.ours(view)


@pytest.mark.parametrize("keyword", ["input", "x", "a"])
def test_the_names_that_torchs_parser_knows_for_the_input(keyword, level):
    arguments = {keyword: torch.randn(2, 3, 8, 8), "kernel_size": 2}
    expected = F.avg_pool2d(**arguments)
    with dnnl_ops.patch(level):
        torch.testing.assert_close(
            [F.avg_pool2d(**arguments), functional.avg_pool2d(**arguments)], [expected] * 2
        )


@pytest.mark.parametrize("padding", [4, (1, 3)])
def test_a_stride_that_passes_int32_with_its_padding(padding, level):
    input, arguments = channels_last(torch.randn(2, 64, 32, 24)), ((8, 8), (1, 2**31 - 1), padding)
    expected = F.avg_pool2d(input, *arguments)
    with dnnl_ops.patch(level):
        torch.testing.assert_close(F.avg_pool2d(input, *arguments), expected)


@pytest.mark.parametrize("levels", [["functional"], ["aten"], ["functional", "aten"]], ids="+".join)
@pytest.mark.parametrize("side", [6, 24, 200])
@pytest.mark.parametrize("training", [False, True])
def test_first_later_and_recorded_calls_have_equal_bits(levels, side, training, fresh_routes, recent_torch):
    input = torch.randn(1, 4, side, side, requires_grad=training)

    def run():
        output = F.avg_pool2d(input, 3, 1, 1)
        return output, *(torch.autograd.grad(output, input, output) if training else ())

    for level in levels:
        dnnl_ops.patch(level)
    first, second = run(), run()
    with dnnl_ops.record() as report:
        recorded = run()
    assert len(engines(report)) == 1
    for tensors in zip(first, second, recorded, strict=True):
        assert_same(tensors[1], tensors[0])
        assert_same(tensors[2], tensors[0])
