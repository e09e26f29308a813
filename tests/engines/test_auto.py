import math

import pytest
import torch
from support.oracle import Call, channels_last, check, engines

import dnnl_ops


def ran(report):
    return [(row.direction, row.engine) for row in report.rows]


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (Call("avg_pool2d", (3, 1, 1), {"count_include_pad": False}), (8, 64, 64, 64)),
        (Call("avg_pool2d", (2,)), (8, 80, 64, 64)),
        (Call("adaptive_avg_pool2d", (7,)), (48, 256, 14, 14)),
    ],
)
def test_onednn_takes_the_forward_pass_of_large_channels_last_averages(onednn_library, call, shape):
    report = check(call, channels_last(torch.randn(shape)), "auto")
    assert ran(report) == [("forward", "onednn"), ("backward", "simd")]


@pytest.mark.parametrize("sign", [1, -1])
def test_an_average_that_overflows_in_onednn_goes_on_to_our_kernels(onednn_library, sign):
    input = channels_last(torch.randn(8, 80, 64, 64))
    input[1, 7, 2:4, 2:4] = sign * 3e38
    with dnnl_ops.record() as report:
        output = dnnl_ops.functional.avg_pool2d(input, 2)
    assert ran(report) == [("forward", "simd")]
    torch.testing.assert_close(output, torch.nn.functional.avg_pool2d(input.double(), 2).float())


@pytest.mark.parametrize(
    ("call", "channels", "prepare"),
    [
        (Call("avg_pool2d", (3, 1, 1)), 64, torch.clone),
        (Call("avg_pool2d", (3, 1, 1)), 64, lambda x: channels_last(x.double())),
        (Call("avg_pool2d", (5, 1, 2)), 64, channels_last),
        (Call("avg_pool2d", (3, 1, 1)), 3, channels_last),
        (Call("avg_pool2d", (2,), {"divisor_override": 3}), 64, channels_last),
        (Call("adaptive_avg_pool2d", (13,)), 64, channels_last),
        (Call("max_pool2d", (2,)), 64, channels_last),
    ],
)
def test_our_kernels_take_the_rest(call, channels, prepare):
    assert engines(check(call, prepare(torch.randn(1, channels, 64, 64)), "auto", backward=False)) == {"simd"}


@pytest.mark.parametrize("training", [False, True])
def test_stock_keeps_a_tiny_call_unless_an_engine_is_named(training):
    input = torch.randn(1, 2, 6, 6, requires_grad=training)
    for _ in range(2):  # The second call knows its route, and takes a shorter way.
        output = dnnl_ops.functional.max_pool2d(input, 2)
        assert torch.equal(output, torch.max_pool2d(input, 2))
        assert not training or output.grad_fn.name().startswith("MaxPool2D")
    with dnnl_ops.record() as report:
        dnnl_ops.functional.max_pool2d(input, 2)
    assert [(row.engine, "so small" in row.reason) for row in report.rows] == [("stock", True)]
    with dnnl_ops.options(engine="simd"):
        output = dnnl_ops.functional.max_pool2d(input, 2)
    assert not training or output.grad_fn.name() == "MaxPoolingFunctionBackward"


@pytest.mark.parametrize(
    ("call", "input"),
    [
        (Call("adaptive_avg_pool3d", (2,)), torch.ones(1, 1, 4, 8, 8, dtype=torch.bfloat16)),
        (Call("avg_pool3d", (2,)), torch.ones(1, 1, 4, 4, 4, dtype=torch.float16)),
        (Call("max_pool2d", (3, 1, 1)), torch.ones(1, 1, 4, 4, dtype=torch.bfloat16)),
        (Call("max_pool2d", (2,)), channels_last(torch.ones(1, 2, 12, 12, dtype=torch.int8))),
        (Call("max_pool1d", (2,)), torch.ones(1, 2, 4, dtype=torch.uint8)),
        (Call("adaptive_max_pool2d", (2,)), torch.ones(1, 2, 4, 4, dtype=torch.uint8)),
        (Call("max_pool3d", (2,)), channels_last(torch.full((1, 3, 4, 4, 4), -math.inf))),
        (Call("max_pool2d", (2, 1, 1, 3), {"return_indices": True}), torch.ones(1, 1, 2, 2)),
    ],
)
def test_a_tiny_call_that_stock_may_get_wrong_stays_with_us(call, input):
    assert engines(check(call, input, "auto")) == {"simd"}


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (Call("max_pool2d", (1, (1, 40))), (4, 8, 300, 300)),
        (Call("avg_pool2d", ((5, 2), 4, (2, 1))), (1, 3, 50_000, 2)),
    ],
    ids=["sparse windows", "short rows"],
)
def test_stock_keeps_what_would_leave_our_lanes_idle(call, shape):
    (row,) = check(call, torch.randn(shape), "auto", backward=False).rows
    assert row.engine == "stock" and "nothing to gain" in row.reason


def test_a_view_is_read_in_place_and_not_copied_for_onednn():
    view = channels_last(torch.randn(8, 128, 64, 64))[:, :64]
    assert engines(check(Call("avg_pool2d", (2,)), view, "auto", backward=False)) == {"simd"}


@pytest.mark.parametrize(
    ("mode", "pads", "shape", "backward", "engine"),
    [
        ("reflect", (1, 1, 1, 1), (8, 512, 6, 6), True, "stock"),
        ("reflect", (1, 1, 1, 1), (8, 64, 14, 14), True, "simd"),
        ("reflect", (1, 1, 1, 1), (1, 64, 64, 64), False, "stock"),
        ("reflect", (1, 1, -1, 1), (1, 64, 64, 64), False, "simd"),
        ("replicate", (30, 30, 0, 0), (1, 8, 64, 64), True, "stock"),
        ("replicate", (5, 5, 5, 5), (1, 8, 64, 64), True, "simd"),
        ("circular", (1, 1, 1, 1), (2, 64, 64, 2), False, "stock"),
        ("circular", (1, 1, 1, 1), (2, 64, 64, 2), True, "simd"),
    ],
)
def test_padding_goes_where_it_is_faster(mode, pads, shape, backward, engine):
    call = Call("pad", (pads,), {"mode": mode})
    assert engines(check(call, torch.randn(shape), "auto", backward=backward)) == {engine}


@pytest.mark.parametrize(("window", "engine"), [(19, "stock"), (117, "stock"), (4, "simd"), (500, "simd")])
def test_averages_of_separate_runs(window, engine):
    report = check(Call("avg_pool1d", (window,)), torch.randn(2, 32, 4000), "auto")
    assert ran(report)[0] == ("forward", engine)
