import math
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st
from support.calls import draw
from support.oracle import Call, assert_same, channels_last, check, engines

import dnnl_ops
from dnnl_ops import functional
from dnnl_ops.engines import onednn
from dnnl_ops.native import libdnnl

pytestmark = pytest.mark.usefixtures("onednn_library")
TESTS = Path(__file__).parents[1]
LAYOUTS = pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])


def reasons(report):
    return " ".join(row.reason for row in report.rows)


@LAYOUTS
@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (Call("max_pool2d", (3, 2, 1)), (2, 19, 12, 13)),
        (Call("max_pool2d", (3, 2, 1, 2), {"ceil_mode": True}), (2, 19, 12, 13)),
        (Call("max_pool3d", (2,)), (2, 19, 4, 6, 7)),
        (Call("max_pool1d", (3,)), (2, 19, 20)),
        (Call("avg_pool2d", (3, 2, 1)), (2, 19, 12, 13)),
        (Call("avg_pool2d", (3, 2), {"ceil_mode": True}), (2, 19, 12, 14)),
        (Call("avg_pool3d", (2,)), (2, 19, 4, 6, 7)),
        (Call("adaptive_avg_pool2d", (1,)), (2, 19, 7, 7)),
        (Call("adaptive_avg_pool2d", ((3, 2),)), (2, 19, 12, 14)),
        (Call("adaptive_max_pool2d", ((3, 2),)), (2, 19, 12, 14)),
    ],
    ids=str,
)
def test_runs_forward_and_backward(call, shape, layout, device):
    report = check(call, layout(torch.randn(shape)).to(device), "onednn")
    assert [(row.direction, row.engine) for row in report.rows] == [
        ("forward", "onednn"),
        ("backward", "onednn"),
    ]


@pytest.mark.parametrize("family", ["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"])
def test_whatever_it_takes_gets_stocks_answer(family):
    torch.set_num_threads(1)
    ran = []

    @settings(max_examples=100)
    @given(st.randoms(use_true_random=True))
    def run(rng):
        call, input = draw(rng, family, [torch.float32], most_cells=10_000, special=rng.random() < 0.4)
        call.kwargs.pop("return_indices", None)
        note(f"{call} on {tuple(input.shape)}, strides {input.stride()}")
        ran.append(engines(check(call, input, "onednn", holes=rng.random() < 0.3)) == {"onednn"})

    run()
    assert sum(ran) >= (20 if "adaptive" in family else 50)


@LAYOUTS
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8], ids=str)
def test_bytes(dtype, layout):
    info = torch.iinfo(dtype)
    for high in (info.min + 1, info.max):
        input = layout(torch.randint(info.min, high, (2, 19, 14, 15)).to(dtype))
        assert engines(check(Call("max_pool2d", (3, 2, 1)), input, "onednn")) == {"onednn"}


@LAYOUTS
@pytest.mark.parametrize("engine", ["auto", "onednn", "simd"])
@pytest.mark.parametrize("value", [math.nan, -math.inf, torch.finfo(torch.float32).min])
@pytest.mark.parametrize(
    "where", [(...,), (-1, -1, -1, -1), (0, 0, slice(2), slice(2))], ids=["all", "last", "corner"]
)
def test_values_that_its_maximum_mishandles(where, value, engine, layout):
    input = layout(torch.randn(2, 19, 9, 9))
    input[where] = value
    input.requires_grad_()
    with dnnl_ops.options(engine=engine), dnnl_ops.record() as report:
        ours = functional.max_pool2d(input, 3, 2, 1)
        (gradient,) = torch.autograd.grad(ours.sum(), input)
    stock = torch.max_pool2d(input, 3, 2, 1)
    assert_same(ours, stock)
    assert_same(gradient, torch.autograd.grad(stock.sum(), input)[0])
    assert "onednn" not in engines(report)


@LAYOUTS
def test_ties_and_infinity_need_no_guard(layout):
    input = torch.randint(0, 2, (2, 19, 5, 7, 7)).float()
    input[0, :, 2, 2:4, 3] = math.inf
    assert engines(check(Call("max_pool3d", (3, 2, 1)), layout(input), "onednn")) == {"onednn"}
    input[1, :, 0, 0, 0] = math.nan
    assert engines(check(Call("avg_pool3d", (3, 2, 1)), layout(input), "onednn")) == {"onednn"}


@LAYOUTS
def test_a_window_of_more_than_256_cells_keeps_its_gradient(layout):
    input = layout(torch.randn(2, 19, 20, 20))
    assert engines(check(Call("max_pool2d", (18, 1)), input, "onednn")) == {"onednn"}


@LAYOUTS
def test_a_global_average_of_a_large_plane_is_accurate(layout):
    input = layout(torch.full((1, 17, 224, 224), 0.1))
    assert engines(check(Call("adaptive_avg_pool2d", (1,)), input, "onednn")) == {"onednn"}


@pytest.mark.parametrize(
    ("call", "shape", "dtype", "reason"),
    [
        (Call("avg_pool2d", (3, 2, 1), {"ceil_mode": True}), (1, 3, 6, 6), torch.float32, "overhang"),
        (Call("avg_pool2d", (2,), {"divisor_override": 3}), (1, 3, 6, 6), torch.float32, "divisor_override"),
        (Call("adaptive_avg_pool1d", (1,)), (1, 2, 5000), torch.float32, "precision"),
        (Call("adaptive_avg_pool2d", (4,)), (1, 3, 6, 6), torch.float32, "uneven"),
        (Call("max_pool2d", (2,), {"return_indices": True}), (1, 3, 6, 6), torch.float32, "no indices"),
        (Call("max_pool2d", (2, 1, 1, 3)), (1, 2, 2, 9), torch.float32, "wholly in padding"),
        (Call("max_pool2d", (16,)), (1, 3, 16, 16), torch.bfloat16, "denormals"),
        (Call("max_pool2d", (2,)), (1, 3, 6, 6), torch.float64, "float64"),
        (Call("pad", ((1, 1),), {"mode": "reflect"}), (1, 3, 6), torch.float32, "no padding"),
    ],
    ids=str,
)
def test_what_it_cannot_compute_goes_to_stock_with_the_reason(call, shape, dtype, reason):
    report = check(call, torch.randn(shape).to(dtype), "onednn")
    assert engines(report) == {"stock"}
    assert reason in reasons(report)


def test_backward_is_left_to_stock_when_it_must_be_deterministic():
    input = channels_last(torch.randn(2, 19, 12, 12)).requires_grad_()
    with dnnl_ops.options(engine="onednn"), dnnl_ops.record() as report:
        torch.use_deterministic_algorithms(True)
        try:
            functional.avg_pool2d(input, 3, 1).sum().backward()
        finally:
            torch.use_deterministic_algorithms(False)
    assert (engines(report, "forward"), engines(report, "backward")) == ({"onednn"}, {"stock"})
    assert "thread count" in reasons(report)


@pytest.mark.parametrize("engine", ["auto", "simd"])
def test_backward_under_another_setting_than_forward(engine):
    input = torch.randn(2, 19, 12, 12, requires_grad=True)
    with dnnl_ops.options(engine="onednn"):
        output = functional.max_pool2d(input, 3, 2)
    with dnnl_ops.options(engine=engine):
        (gradient,) = torch.autograd.grad(output.sum(), input)
    assert_same(gradient, torch.autograd.grad(torch.max_pool2d(input, 3, 2).sum(), input)[0])


@LAYOUTS
@pytest.mark.parametrize(
    "call",
    [
        Call("max_pool2d", (2, 2**31 - 1)),
        Call("max_pool2d", (2, 2**28)),
        Call("max_pool2d", (1, 1, 0, 2**31 - 1)),
        Call("max_pool2d", ((1, 2**20 + 1), 1, (0, 2**19))),
        Call("avg_pool2d", (2, 2**31 - 1)),
        Call("avg_pool2d", (2, 2**28)),
    ],
    ids=str,
)
def test_huge_arguments_on_a_small_input(call, layout):
    check(call, layout(torch.randn(1, 19, 4, 5)), "onednn")


def test_the_primitive_cache_is_bounded_and_frees_what_it_drops(monkeypatch):
    destroyed, destroy = [], libdnnl._destroy
    monkeypatch.setattr(libdnnl, "_destroy", lambda handles: (destroyed.append(1), destroy(handles)))
    counts = []

    def run():  # A new thread starts with an empty cache.
        with dnnl_ops.options(engine="onednn"):
            for width in range(2, onednn.PRIMITIVES_PER_THREAD + 12):
                functional.avg_pool1d(torch.ones(1, 1, width), 2)
        counts.append(len(destroyed))

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    assert counts == [10]


def test_a_primitive_is_made_for_each_thread_count():
    input, misses = torch.randn(2, 16, 9, 31), []
    for threads in (1, 2, 1, 2):
        torch.set_num_threads(threads)
        assert engines(check(Call("avg_pool2d", (2,)), input, "onednn", backward=False)) == {"onednn"}
        misses.append(onednn._cache.primitive.cache_info().misses)
    assert [count - misses[0] for count in misses] == [0, 1, 1, 1]


def test_held_to_avx2(python):
    """oneDNN then takes other implementations, and its reference one for NCHW."""
    program = """
        import random, sys
        sys.path.append(sys.argv[1])
        import torch
        from support.calls import draw
        from support.oracle import check, engines

        rng, ran = random.Random(0), 0
        for family in ("max_pool", "avg_pool") * 50:
            call, input = draw(rng, family, [torch.float32], most_cells=5000, special=False)
            ran += engines(check(call, input, "onednn", holes=rng.random() < 0.3)) == {"onednn"}
        print(ran)
    """
    assert int(python(program, TESTS, ONEDNN_MAX_CPU_ISA="AVX2")) >= 50


@pytest.mark.parametrize(
    "call",
    [
        Call("avg_pool2d", (8, (1, 2**31 - 1), 4)),
        Call("avg_pool2d", ((3, 8), (2**31 - 2, 1), (1, 3))),
        Call("avg_pool2d", (3, (1, 2**26), 1)),
        Call("max_pool2d", (3, 2**31 - 1, 1)),
        Call("max_pool2d", (1, 1, 0, 2**31 - 1)),
    ],
    ids=str,
)
def test_a_step_past_32_bit_offsets_is_declined(call):
    input = channels_last(torch.randn(1, 64, 192, 24))
    assert "32 bits" in reasons(check(call, input, "onednn", backward=False))
    assert "onednn" not in engines(check(call, input, "auto", backward=False))


def test_a_gradient_with_the_callers_indices_is_declined(recent_torch):
    """oneDNN would find the maxima again, and the caller's indices may name other elements."""
    input = torch.randn(1, 8, 8, 8)
    output, indices = torch.nn.functional.max_pool2d(input, 2, return_indices=True)
    args = output, input, [2, 2], [2, 2], [0, 0], [1, 1], False, indices.flip(-1)
    with dnnl_ops.patch(level="aten"), dnnl_ops.options(engine="onednn"), dnnl_ops.record() as report:
        ours = torch.ops.aten.max_pool2d_with_indices_backward(*args)
    assert "takes no indices" in reasons(report)
    assert_same(ours, torch.ops.aten.max_pool2d_with_indices_backward(*args))
