"""The resampling kernels against stock, with each instruction set forced in turn."""

import platform
import random

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, note, settings
from hypothesis import strategies as st
from support.oracle import assert_same, assert_sum, channels_last, engines, layout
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
ON_X86 = platform.machine() == "x86_64"
only_on_x86 = pytest.mark.skipif(not ON_X86, reason="elsewhere the engine declines it")
KINDS = ("nearest", "nearest-exact", "linear", "bicubic", "linear+antialias", "bicubic+antialias")


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(rng=SEEDS)
def test_interpolation(kind, rng):
    if kind not in KINDS[:3] and not ON_X86:
        pytest.skip("the engine declines it")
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
    if (kwargs["mode"] == "bicubic" or "antialias" in kwargs) and not ON_X86:
        pytest.skip("the engine declines it")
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


@pytest.mark.skipif(not ON_X86, reason="how PyTorch was compiled decides the last bit")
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


@only_on_x86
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
@only_on_x86
def test_grid_sample(rank, mode, rng):
    input, grid, kwargs = draw_sampling(rng, rank, mode)
    note(f"{kwargs} on {input.dtype} {input.shape} {input.stride()}, grid {grid.shape} {grid.stride()}")
    check_sampling(input, grid, kwargs)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("shape", [(3, 3, 90, 101), (2, 7, 20, 30, 31)], ids=str)
@only_on_x86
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
@only_on_x86
def test_places_halfway_between_elements_pick_what_stock_picks(factor):
    image, theta = torch.randn(1, 1, 60, 84), torch.tensor([[[factor, 0, 1 / 84], [0, factor, 1 / 60]]])

    def warp(ops):
        return ops.grid_sample(image, ops.affine_grid(theta, image.shape, False), "nearest", "zeros", False)

    with dnnl_ops.options(engine="simd"):
        assert_same(warp(functional), warp(F))


def sampling_gradients(ops, input, grid, grad, kwargs):
    leaves = [x.detach().requires_grad_() for x in (input, grid)]
    return torch.autograd.grad(ops.grid_sample(*leaves, **kwargs), leaves, grad)


def check_sampling_gradients(input, grid, kwargs, grad):
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        ours = sampling_gradients(functional, input, grid, grad, kwargs)
    theirs = sampling_gradients(F, input, grid, grad, kwargs)
    assert [layout(x) for x in ours] == [layout(x) for x in theirs]
    tensors = [x.nan_to_num(0, 0, 0).abs() for x in (input, grad)]
    magnitude = sampling_gradients(F, tensors[0], grid, tensors[1], kwargs)[0]
    # Stock's own sums are in float32, and in a volume its weights round in another way.
    assert_sum(ours[0], theirs[0], magnitude + tensors[1].max(), grad[0, 0].numel())
    terms = 2 ** grid.shape[-1] * input.shape[1]
    largest = (tensors[1].sum(1) * tensors[0].max())[..., None] * torch.tensor(input.shape[:1:-1])
    assert_sum(ours[1], theirs[1], largest, terms)
    return ours, engines(report)


@pytest.mark.parametrize("rank", [2, 3])
@settings(max_examples=80)
@given(rng=SEEDS)
@only_on_x86
def test_the_gradients_of_grid_sample(rank, rng):
    input, grid, kwargs = draw_sampling(rng, rank, "bilinear", 4000, [torch.float32])
    note(f"{kwargs} on {input.shape} {input.stride()}, grid {grid.shape} {grid.stride()}")
    grad = noise(rng, (*input.shape[:2], *grid.shape[1:-1]), torch.float32)
    if kwargs["padding_mode"] != "zeros" and not grid.abs().max() < 100:  # Stock's backward would crash.
        grid = grid.nan_to_num().clamp(-99, 99)
    _, ran = check_sampling_gradients(input, grid, kwargs, grad)
    is_tame = all(x.abs().max() < 100 for x in (input, grid, grad))
    assert ran == {"simd"} or not is_tame


@pytest.mark.parametrize("shape", [(3, 5, 90, 101), (2, 1, 20, 30, 31)], ids=str)
@only_on_x86
def test_a_warps_gradients_have_the_same_bits_on_any_number_of_threads(shape):
    rank, input, grad = len(shape) - 2, torch.randn(shape), torch.randn(shape)
    theta = (torch.eye(rank, rank + 1) + 0.2 * torch.randn(shape[0], rank, rank + 1)).requires_grad_()
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with dnnl_ops.options(engine="simd"):
            grid = functional.affine_grid(theta, shape, False)
        gradients, ran = check_sampling_gradients(input, grid, {"align_corners": False}, grad)
        with dnnl_ops.options(engine="simd"):
            results.append((*gradients, *torch.autograd.grad(grid, theta, gradients[1])))
    assert all(map(torch.equal, *results)) and ran == {"simd"}


@pytest.mark.parametrize("padding", ["border", "reflection"])
@only_on_x86
def test_a_coordinate_that_is_not_finite_sends_its_gradient_where_it_read(padding):
    input, grid, grad = torch.randn(2, 1, 15, 50), torch.randn(2, 9, 16, 2), torch.randn(2, 1, 9, 16)
    grid[:, :3, 5, 0] = grid[:, 4, :3, 1] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    kwargs = {"padding_mode": padding, "align_corners": False}
    with dnnl_ops.options(engine="simd"):
        gradient, slopes = sampling_gradients(functional, input, grid, grad, kwargs)
        expected = functional.grid_sample(input, grid, **kwargs).mul(grad).sum()
    torch.testing.assert_close(gradient.mul(input).sum(), expected, rtol=0, atol=1e-4)
    assert not slopes[~grid.isfinite()].any()


@only_on_x86
def test_an_element_that_every_place_reads_gets_an_accurate_sum():
    input, grid, grad = (
        torch.ones(1, 2, 3, 3),
        torch.full((1, 100, 100, 2), 5.0),
        torch.full((1, 2, 100, 100), 0.1),
    )
    with dnnl_ops.options(engine="simd"):
        kwargs = {"padding_mode": "border", "align_corners": True}
        assert sampling_gradients(functional, input, grid, grad, kwargs)[0][0, :, 2, 2].tolist() == [
            1000,
            1000,
        ]


@settings(max_examples=40)
@given(rng=SEEDS)
def test_the_gradient_of_affine_grid(rng):
    torch.manual_seed(rng.getrandbits(32))
    rank, batch = rng.choice((2, 3)), rng.choice((1, 2, 9))
    size = batch, 3, *shrunk(rng, (rng.choice(SIDES) for _ in range(rank)), 20_000 // batch)
    theta, grad = torch.randn(batch, rank, rank + 1), noise(rng, (batch, *size[2:], rank), torch.float32)
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        (gradient,) = torch.autograd.grad(
            functional.affine_grid(theta.requires_grad_(), size, False), theta, grad
        )
    assert engines(report, "backward") == {"simd"}
    assert (
        gradient.stride() == torch.autograd.grad(F.affine_grid(theta, size, False), theta, grad)[0].stride()
    )
    places = F.affine_grid(torch.eye(rank, rank + 1)[None], (1, *size[1:]), False)
    terms = (F.pad(places.double(), (0, 1), value=1).unsqueeze(-2) * grad.unsqueeze(-1)).flatten(1, -3)
    assert_sum(gradient, terms.sum(1), terms.abs().sum(1), terms.shape[1])


def test_other_cpus_leave_to_stock_what_they_round_in_their_own_way(fresh_routes, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    x = torch.randn(2, 3, 32, 32)
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        dnnl_ops.functional.grid_sample(x, torch.rand(2, 32, 32, 2), align_corners=False)
        for mode in ("bicubic", "bilinear"):
            dnnl_ops.functional.interpolate(x, 40, mode=mode)
    assert [row.engine for row in report.rows] == ["stock", "stock", "simd"]
