"""The filters' kernels against stock in float64, with each instruction set forced in turn."""

import ctypes
import math
import random

import pytest
import torch
from support.filters import FLOATS, Filter, check, draw, gaussian, outer
from support.oracle import assert_same, assert_sum, channels_last

import dnnl_ops
from dnnl_ops.engines import Indices, Task
from dnnl_ops.engines.simd import filters
from dnnl_ops.native import library
from dnnl_ops.problem.ops import OPS

PASSES, IN_PLACE, PER_LANE, WINDOW_3X3 = 1, 2, 4, 8  # as in filters.h
BINOMIAL = torch.tensor([1.0, 4, 6, 4, 1])
pytestmark = [pytest.mark.usefixtures("isa"), pytest.mark.filterwarnings("ignore:Using padding='same'")]


@pytest.fixture(autouse=True)
def on_the_simd_engine():
    with dnnl_ops.options(engine="simd"):
        yield


def kernel_of(call):
    args = {"stride": 1, "padding": 0, "dilation": 1} | call.kwargs
    geometry = OPS[call.name].check(call.input, (call.weight, None), tuple(args.values()), False)
    problem = filters.describe(Task(geometry, call.input.dtype, False, Indices.NONE))
    return library.library().dnnl_ops_filter_kernel(problem, (ctypes.c_void_p * 2)(call.weight.data_ptr()))


@pytest.mark.parametrize(("elements", "count"), [(300, 60), (8_000, 120), (150_000, 6)])
def test_random_filters(elements, count):
    for number in range(count):
        call = draw(random.Random(f"{library.instruction_set()} {elements} {number}"), elements)
        print(call)
        check(call, holes=number % 4 == 0)


@pytest.mark.parametrize("width", [5, 17, 70, 2100])
@pytest.mark.parametrize(
    ("weight", "padding", "last", "kernel"),
    [
        (lambda: torch.randn(3, 1, 3, 3), 1, False, WINDOW_3X3),
        (lambda: torch.randn(3, 1, 5, 5), 2, False, 0),
        (lambda: torch.randn(3, 1, 5, 5), 2, True, PER_LANE),
        (lambda: outer(gaussian(11), gaussian(7)).expand(3, 1, 11, 7), (5, 3), False, PASSES),
        (lambda: outer(gaussian(11), gaussian(7)).expand(3, 1, 11, 7), (5, 3), True, PASSES),
        (lambda: torch.cat([outer(*torch.randn(2, 7)) for _ in range(3)]), 3, True, PASSES | PER_LANE),
    ],
)
def test_each_kernel_across_the_ends_of_vectors_and_tiles(weight, padding, last, kernel, width):
    input = torch.randn(1, 3, 13, width)
    call = Filter(channels_last(input) if last else input, weight(), torch.randn(3), {"padding": padding})
    assert kernel_of(call) == kernel
    check(call)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (2100, {"stride": 4, "padding": 1}),
        (2100, {"padding": 1}),
        (2, {"stride": 2**31 - 1}),
        (2, {"stride": 10**4, "padding": 10**4}),
        (2, {"dilation": 10**4, "padding": (5000, 10**4)}),
    ],
)
def test_pixels_and_steps_larger_than_a_tile(channels, options, last):
    input = torch.randn(1, channels, 4, 5)
    check(Filter(channels_last(input) if last else input, torch.randn(channels, 1, 2, 3), None, options))


@pytest.mark.parametrize("sizes", [(11, 11), (7, 7, 7), (5, 1, 31)])
def test_a_gaussian_without_padding_is_read_in_place_in_passes(sizes):
    input = torch.randn(1, 1, *(size + 17 for size in sizes))
    call = Filter(input, outer(*map(gaussian, sizes)))
    assert kernel_of(call) == PASSES | IN_PLACE
    check(call)


@pytest.mark.parametrize(
    "weight",
    [
        torch.ones(1, 1, 7, 7),
        outer(BINOMIAL, BINOMIAL) / 256,
        outer(torch.tensor([3.0, 5, 7, 5, 3]), torch.tensor([-9.0, -6, 0, 6, 9])),
        outer(*[torch.tensor([3.0, 7, 11, 5])] * 3),
    ],
)
def test_integers_stay_exact_in_passes(weight):
    call = Filter(
        torch.randint(256, (2, 1, *[20] * (weight.dim() - 2))).float(), weight, None, {"padding": 2}
    )
    assert kernel_of(call) & PASSES
    assert_same(call.ours().double(), call.map(torch.Tensor.double).stock())


def test_a_weight_that_is_nearly_an_outer_product_is_summed_whole():
    weight = outer(gaussian(9), gaussian(9))
    weight[0, 0, 0, 8] *= 1.00001
    input = torch.zeros(1, 1, 30, 30)
    input[0, 0, 15, 15] = 1
    assert not kernel_of(Filter(input, weight)) & PASSES
    check(Filter(input, weight))


def test_infinities_meet_zero_and_negative_weights_as_in_the_whole_window():
    input = torch.randn(1, 1, 40, 40)
    input[0, 0, 10, 10], input[0, 0, 12, 13], input[0, 0, 30, 30] = math.inf, math.inf, -math.inf
    call = Filter(input, outer(torch.tensor([1.0, 2, 0, -2, -1]), BINOMIAL))
    assert kernel_of(call) & PASSES
    check(call)


def test_a_pass_does_not_overflow_where_the_whole_window_would_not():
    input = torch.zeros(1, 1, 7, 40)
    input[..., 20] = 3e38
    call = Filter(input, outer(torch.ones(7), torch.tensor([0.01] * 6 + [1])))
    assert kernel_of(call) & PASSES
    assert torch.equal(call.ours().isfinite(), call.map(torch.Tensor.double).stock().float().isfinite())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("sizes", [(3000,), (45, 45)])
def test_a_long_sum_of_equal_terms_keeps_its_bound(sizes, dtype):
    input = torch.full((1, 1, *(size + 3 for size in sizes)), 0.1, dtype=dtype)
    weight = torch.full((1, 1, *sizes), 1.0000001, dtype=dtype)
    output, terms = Filter(input, weight).ours(), math.prod(sizes)
    exact = (terms * input.max().double() * weight.max().double()).expand(output.shape)  # Stock's sum drifts.
    assert_sum(output, exact, exact, terms)


def test_the_same_bits_at_any_thread_count():
    for number in range(6):
        call, results = draw(random.Random(number), 100_000), []
        grad = torch.randn(call.ours().shape)
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(call.answers(Filter.ours, grad))
        assert_same(*(torch.cat([x.flatten() for x in result]) for result in results))
