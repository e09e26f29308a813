"""The resampling kernels against stock, with each instruction set forced in turn."""

import platform
import random

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, note, settings
from hypothesis import strategies as st
from support.oracle import assert_same, assert_sum, channels_last, engines
from support.resampling import (
    FLOATS,
    SIDES,
    check_interpolation,
    check_sampling,
    draw_interpolation,
    draw_sampling,
    noise,
    shrunk,
)

import dnnl_ops
from dnnl_ops import functional
from dnnl_ops.engines.simd.resampling import interpolation_kernel
from dnnl_ops.native import library as simd
from dnnl_ops.problem.ops import FAMILIES
from dnnl_ops.routing.cache import route_for

pytestmark = pytest.mark.usefixtures("isa")
SEEDS = st.randoms(use_true_random=True)
KINDS = ("nearest", "nearest-exact", "linear", "bicubic", "linear+antialias", "bicubic+antialias")


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(rng=SEEDS)
def test_interpolation(kind, rng):
    input, kwargs = draw_interpolation(rng, kind, FLOATS + (torch.uint8,) * ("nearest" in kind))
    note(f"{kwargs} on {input.dtype} {tuple(input.shape)}, strides {input.stride()}")
    check_interpolation(rng, input, kwargs)


@pytest.mark.parametrize(
    ("kernel", "on_baseline", "layout", "kwargs"),
    [
        ("pick_shuffled", "pick_elements", torch.clone, {"size": [90, 301], "mode": "nearest"}),
        ("pick_elements", "pick_elements", channels_last, {"size": [30, 9], "mode": "nearest"}),
        ("width_shuffled", "width_dotted", torch.clone, {"size": [301, 333], "mode": "bicubic"}),
        (
            "width_dotted",
            "width_dotted",
            torch.clone,
            {"size": [50, 9], "mode": "bilinear", "antialias": True},
        ),
        ("width_pixels", "width_pixels", channels_last, {"size": [99, 140], "mode": "bilinear"}),
        (
            "no_width_pass",
            "no_width_pass",
            torch.clone,
            {"size": [9, 130], "mode": "bicubic", "antialias": True},
        ),
    ],
)
def test_each_interpolation_kernel_over_many_tiles_and_threads(kernel, on_baseline, layout, kwargs):
    input = layout(torch.randn(2, 17, 70, 130))
    route = route_for(*FAMILIES["resampling"]["interpolate"](input, **kwargs), False)
    assert interpolation_kernel(route.task) == (
        on_baseline if simd.instruction_set() == "baseline" else kernel
    )
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with dnnl_ops.options(engine="simd"):
            output = functional.interpolate(input.requires_grad_(), **kwargs)
            results.append((output, *torch.autograd.grad(output, input, output)))
    assert all(map(torch.equal, *results))
    check_interpolation(random.Random(0), input, kwargs)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="how PyTorch was compiled decides the last bit")
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_the_weights_are_stocks_to_the_bit(mode, antialias):
    """Taps that meet at a border are added up, so the first and last elements are left out."""
    if mode == "bicubic" and not antialias and torch.__version__ < "2.9":
        pytest.xfail("torch 2.8's wheels round 1% of these weights otherwise, by up to 5e-7")
    units = torch.eye(64).view(64, 1, 1, 64)[2:-2]
    for width, aligned in ((45, True), (131, False), (20, False)):
        call = units, (1, width), None, mode, aligned, None, antialias
        with dnnl_ops.options(engine="simd"):
            assert_same(functional.interpolate(*call), F.interpolate(*call))


def test_antialiasing_to_one_column_weighs_each_row_in_its_own_way():
    column = torch.tensor([0.0, 4.0]).view(1, 1, 2, 1)
    with dnnl_ops.options(engine="simd"):
        output = functional.interpolate(column, (4, 1), mode="bilinear", antialias=True)
    assert_same(output.flatten(), torch.tensor([0.0, 1.0, 3.0, 4.0]))


@pytest.mark.parametrize(
    ("rank", "mode"), [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]
)
@settings(max_examples=50)
@given(rng=SEEDS)
def test_grid_sample(rank, mode, rng):
    input, grid, kwargs = draw_sampling(rng, rank, mode)
    note(f"{kwargs} on {input.dtype} {input.shape} {input.stride()}, grid {grid.shape} {grid.stride()}")
    check_sampling(input, grid, kwargs)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("shape", [(3, 3, 90, 101), (2, 7, 20, 30, 31)], ids=str)
def test_a_warp_has_the_same_bits_on_any_number_of_threads(shape, layout):
    rank, input = len(shape) - 2, layout(torch.randn(shape))
    theta = torch.eye(rank, rank + 1) + 0.2 * torch.randn(shape[0], rank, rank + 1)
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with dnnl_ops.options(engine="simd"):
            grid = functional.affine_grid(theta, shape, False)
            results.append((grid, functional.grid_sample(input, grid, align_corners=False)))
    assert all(map(torch.equal, *results))
    check_sampling(input, grid, {"mode": "bilinear", "align_corners": False})


@settings(max_examples=60)
@given(rng=SEEDS)
def test_affine_grid(rng):
    torch.manual_seed(rng.getrandbits(32))
    rank, batch = rng.choice((2, 3)), rng.choice((1, 2, 9))
    size = batch, 3, *shrunk(rng, (rng.choice(SIDES) for _ in range(rank)), 20_000 // batch)
    theta, aligned = (
        noise(rng, (batch, rank, rank + 1), rng.choice(FLOATS)),
        min(size[2:]) > 1 and rng.random() < 0.5,
    )
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        grid = functional.affine_grid(theta, size, aligned)
    assert engines(report) == {"simd"} and grid.is_contiguous()
    if theta.itemsize == 2 and 1 in size[2:]:  # Stock has no kernel.
        return
    places = F.affine_grid(torch.eye(rank, rank + 1, dtype=theta.dtype)[None], (1, *size[1:]), aligned)
    terms = F.pad(places.double(), (0, 1), value=1).unsqueeze(-2) * theta.view(batch, *[1] * rank, rank, -1)
    assert_sum(grid, terms.sum(-1), terms.abs().sum(-1), rank + 1)


@pytest.mark.parametrize("factor", [0.5, 2, 3])
def test_places_halfway_between_elements_pick_what_stock_picks(factor):
    image, theta = torch.randn(1, 1, 60, 84), torch.tensor([[[factor, 0, 1 / 84], [0, factor, 1 / 60]]])

    def warp(ops):
        return ops.grid_sample(image, ops.affine_grid(theta, image.shape, False), "nearest", "zeros", False)

    with dnnl_ops.options(engine="simd"):
        assert_same(warp(functional), warp(F))
