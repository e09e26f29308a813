"""The resampling kernels against stock, with each instruction set forced in turn."""

import random

import pytest
import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st
from support.oracle import assert_same, channels_last
from support.resampling import FLOATS, check_interpolation, draw_interpolation

import dnnl_ops
from dnnl_ops import functional
from dnnl_ops.engines.simd import library as simd
from dnnl_ops.engines.simd.resampling import interpolation_kernel
from dnnl_ops.problem.ops import FAMILIES
from dnnl_ops.routing.cache import plan_for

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
    plan = plan_for(*FAMILIES["resampling"]["interpolate"](input, **kwargs), False)
    assert interpolation_kernel(plan.task) == (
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


def test_antialiasing_to_one_column_weighs_each_row_in_its_own_way():
    column = torch.tensor([0.0, 4.0]).view(1, 1, 2, 1)
    with dnnl_ops.options(engine="simd"):
        output = functional.interpolate(column, (4, 1), mode="bilinear", antialias=True)
    assert_same(output.flatten(), torch.tensor([0.0, 1.0, 3.0, 4.0]))
