"""The SIMD kernels against stock in float64, with each instruction set forced in turn.

`make sanitize` runs this file on instrumented kernels, so it starts no process and needs no device.
"""

import itertools
import math
import random

import pytest
import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st
from support.calls import EDGES, FAMILIES, FLOATS, draw, values
from support.oracle import Call, assert_same, channels_last, check, engines, parts

import dnnl_ops
from dnnl_ops import environment

BYTES = (torch.uint8, torch.int8)
SEEDS = st.randoms(use_true_random=True)

pytestmark = pytest.mark.usefixtures("isa")


def check_drawn(call, input, **kwargs):
    note(f"{call} on {input.dtype} {tuple(input.shape)}, strides {input.stride()}")
    check(call, input, holes=input.numel() % 3 == 1, **kwargs)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=60)
@given(rng=SEEDS)
def test_floats(family, rng):
    # A maximum that needs no gradient finds no indices, and so takes other kernels.
    check_drawn(*draw(rng, family, most_cells=20_000), backward="max" not in family or rng.random() < 0.6)


@pytest.mark.parametrize("family", ["max_pool", "adaptive_max_pool", "pad"])
@settings(max_examples=20)
@given(rng=SEEDS)
def test_bytes(family, rng):
    check_drawn(*draw(rng, family, BYTES, most_cells=20_000))


@pytest.mark.parametrize("family", FAMILIES[:4])
@settings(max_examples=25)
@given(rng=SEEDS)
def test_many_small_planes(family, rng):
    """These are pooled side by side, a plane in each lane."""
    planes = rng.choice((16, 17, 31, 33, 50))
    call, input = draw(rng, family, (torch.float32, *FLOATS), 600 * planes, planes=(1, planes))
    check_drawn(call, input.contiguous(), backward="max" not in family or rng.random() < 0.6)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (1, 1)])
@settings(max_examples=12)
@given(rng=SEEDS)
def test_the_gradient_of_narrow_maxima_over_many_rows(kernel, stride, rng):
    rank = rng.choice((1, 2, 2, 3))
    sides = (4, rng.choice((9, 33, 66)), rng.randint(23, 70))[-rank:]
    others = rng.choice(((3, stride, 1), (3, stride, 0), (1, 1, 0), (2, 2, 0)))
    args = zip(*[others] * (rank - 1), (kernel, stride, rng.choice((0, kernel // 2))), strict=True)
    kwargs = {"ceil_mode": rng.random() < 0.3, "return_indices": rng.random() < 0.5}
    input = values(rng, (1, {1: 70, 2: 9, 3: 4}[rank], *sides), rng.choice((torch.float32, *FLOATS)))
    check_drawn(Call(f"max_pool{rank}d", tuple(args), kwargs), input)


def calls_of_output_width(width):
    """Each kernel's everyday windows, with the input width that gives this output width."""
    for name in ("max_pool2d", "avg_pool2d"):
        yield Call(name, (2,)), 2 * width
        yield Call(name, (3, 2, 1)), 2 * width - 1
        yield Call(name, (3, 1, 1)), width
    yield Call("adaptive_avg_pool2d", (1,)), width
    yield Call("adaptive_max_pool2d", (1,)), width
    yield Call("pad", ((min(width - 1, 2), 0, 1, 1),), {"mode": "reflect"}), width


@pytest.mark.parametrize("dtype", FLOATS + BYTES, ids=str)
def test_widths_and_channels_round_each_vector_boundary(dtype, isa):
    rng, lanes = random.Random(0), {"baseline": 16, "avx2": 32, "avx512": 64}[environment.ISA_CEILING]
    # A vector holds cells as they are stored, or widened to float32.
    counts = {lanes // dtype.itemsize, lanes // max(dtype.itemsize, 4)}
    for size in sorted({times * count + off for count in counts for times in (1, 2) for off in (-1, 0, 1)}):
        cases = [(call, (1, 2, 4, width), False) for call, width in calls_of_output_width(size)]
        cases += [(call, (1, size, 4, width), True) for call, width in calls_of_output_width(3)]
        for call, shape, last in cases:
            if dtype.is_floating_point or "avg" not in call.name:
                input = values(rng, shape, dtype)
                backward = dtype.is_floating_point and ("max" not in call.name or rng.random() < 0.5)
                check(call, channels_last(input) if last else input, backward=backward)


@pytest.mark.parametrize("last", [False, True], ids=["contiguous", "channels_last"])
def test_one_nan_reaches_just_the_windows_that_hold_it(last):
    """Plane i has its NaN in column i, so every lane and every tail meets one."""
    input = torch.randn(1, EDGES[-1], 3, EDGES[-1])
    input[0, :, 1].diagonal().fill_(math.nan)
    for name, args in itertools.product(("max_pool2d", "avg_pool2d"), ((2,), (3, 1, 1), ((3, 31), 1))):
        for backward in (False, True):
            check(Call(name, args), channels_last(input) if last else input, backward=backward)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_16_bit_value_passes_through_unchanged(dtype):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    pairs = every.repeat_interleave(2).view(1, 256, 512)
    with dnnl_ops.options(engine="simd"):
        assert_same(dnnl_ops.functional.max_pool1d(pairs, 2).flatten(), every)
        assert_same(dnnl_ops.functional.max_pool1d(pairs, 2, return_indices=True)[0].flatten(), every)
        small = ~(every.abs() > 1e38)  # Twice a larger one is past float32, for stock too.
        assert_same(dnnl_ops.functional.avg_pool1d(pairs, 2).flatten()[small], every[small])


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (Call("adaptive_avg_pool2d", (1,)), (1, 2, 224, 224)),
        (Call("adaptive_avg_pool3d", ((2, 1, 3),)), (1, 2, 20, 40, 50)),
        (Call("avg_pool1d", (30_000, 5000)), (1, 2, 40_000)),
        (Call("avg_pool2d", (31, 1, 15)), (1, 2, 40, 40)),
        (Call("adaptive_avg_pool2d", (200,)), (1, 2, 2, 1)),
    ],
    ids=str,
)
def test_long_sums_of_equal_cells_stay_accurate(call, shape):
    """Equal cells are a running sum's worst case: every rounding falls the same way."""
    input = torch.full(shape, 0.1)
    for laid_out in (input, channels_last(input)):
        check(call, laid_out, grad=torch.tensor(0.1))


def test_many_windows_that_name_one_cell_sum_accurately():
    input = torch.zeros(1, 2, 40, 40)
    input[..., 20, 20] = 1
    for laid_out in (input, channels_last(input), input.bfloat16()):
        check(Call("max_pool2d", (41, 1, 20)), laid_out, grad=torch.tensor(0.1))


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=8)
@given(rng=SEEDS)
def test_same_bits_at_any_thread_count(family, rng):
    call, input = draw(rng, family, most_cells=30_000)
    batch = -(-30_000 // input.numel())  # enough work for a team of threads
    if input.dim() == call.rank + 2:
        input = torch.cat([input] * batch)
    note(f"{call} on {input.dtype} {tuple(input.shape)}, strides {input.stride()}")
    results = []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
            leaf = input.detach().requires_grad_()
            output = parts(call.ours(leaf))[0]
            (gradient,) = torch.autograd.grad(output, leaf, output.detach().nan_to_num(1, 2, 3))
            results.append((parts(call.ours(input))[0], output.detach(), gradient))
        assert engines(report) == {"simd"}
    for result in results[1:]:
        for ours, first in zip(result, results[0], strict=True):
            assert_same(ours, first)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=3)
@given(rng=SEEDS)
def test_inputs_of_many_tiles_on_two_threads(family, rng):
    torch.set_num_threads(2)
    check_drawn(*draw(rng, family, most_cells=150_000))


@pytest.mark.parametrize(
    "call",
    [
        Call("max_pool2d", (2, 2**31 - 1)),
        Call("max_pool2d", (1, 1, 0, 2**31 - 1)),
        Call("max_pool2d", ((1, 2**30 + 1), 1, (0, 2**29))),
        Call("max_pool2d", ((2**30 + 1, 1), 1, (2**29, 0))),
        Call("avg_pool2d", (2, 2**31 - 1)),
        Call("avg_pool2d", (2, 1), {"divisor_override": -(2**31) + 1}),
    ],
    ids=str,
)
def test_huge_arguments_on_a_small_input(call):
    input = torch.randn(1, 3, 4, 5)
    same = call if call.args[0] in (1, 2) else None
    if same is None:  # Stock walks through the padding cell by cell. A window of 11 covers a side as well.
        same = Call(
            call.name, (tuple(min(k, 11) for k in call.args[0]), 1, tuple(min(p, 5) for p in call.args[2]))
        )
    for laid_out in (input, channels_last(input)):
        leaf = laid_out.clone().requires_grad_()
        with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
            ours = call.ours(laid_out), *torch.autograd.grad(call.ours(leaf).sum(), leaf)
        assert engines(report) == {"simd"}
        torch.testing.assert_close(
            ours, (same.stock(laid_out), *torch.autograd.grad(same.stock(leaf).sum(), leaf))
        )


@pytest.mark.parametrize(
    "call",
    [Call("max_pool2d", (3, 2, 1)), Call("adaptive_avg_pool2d", ((70, 900),))],
    ids=["sliding", "adaptive"],
)
def test_several_bands_of_columns_over_many_rows_on_three_threads(call):
    torch.set_num_threads(3)
    check(call, torch.randn(1, 1, 150, 6500))


def test_memory_at_an_odd_address():
    """A slice may start anywhere: on no vector's boundary, and at the very end of its allocation."""
    for dtype, offset in itertools.product(FLOATS, (1, 3)):
        input = torch.randn(offset + 2 * 5 * 37).to(dtype)[offset:].view(1, 2, 5, 37)
        for call, _ in calls_of_output_width(37):
            check(call, input)
