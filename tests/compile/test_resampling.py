"""Resampling under the "dnnl" backend. Compiles are slow, so each test asks one graph many questions."""

import pytest
import torch
import torch.nn.functional as F
from support.oracle import channels_last

import dnnl_ops

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def served(report):
    return {(row.op, row.direction) for row in report.rows if row.engine == "simd"}


@pytest.mark.parametrize("patched", [False, True])
def test_resampling_runs_on_our_kernels_at_any_size(patched):
    def function(x, grid):
        large = torch.nn.Upsample(scale_factor=1.5, mode="bilinear")(x)
        small = F.interpolate(large, x.shape[2:], mode="bicubic", antialias=True)
        return F.grid_sample(small, grid, align_corners=False)

    def trained(function, x):
        output = function(x, torch.linspace(-1, 1, 400).view(2, 10, 10, 2))
        return output, *torch.autograd.grad(output, x, output.cos())

    inputs = [torch.randn(2, 3, *sides, requires_grad=True) for sides in ((60, 70), (81, 65), (90, 99))]
    expected = [trained(function, x) for x in inputs]
    if patched:
        dnnl_ops.patch()
    compiled = torch.compile(function, backend="dnnl", fullgraph=True)
    for x, answer in zip(inputs[: 1 if patched else 3], expected, strict=False):
        with dnnl_ops.record() as report:
            torch.testing.assert_close(trained(compiled, x), answer, check_stride=True)
        resizes = {
            (op, way)
            for op in ("upsample_bilinear2d", "upsample_bicubic2d_aa")
            for way in ("forward", "backward")
        }
        assert served(report) == {*resizes, ("grid_sample2d", "forward")}


def test_inductor_keeps_what_it_fuses_well_and_what_is_transformed():
    def function(features, image):
        resize = torch.vmap(lambda x: F.interpolate(x[None], scale_factor=2, mode="bilinear"))
        return F.interpolate(features, scale_factor=2).relu(), resize(image)

    inputs = channels_last(torch.randn(1, 32, 24, 24)), torch.randn(2, 3, 64, 64)
    with dnnl_ops.record() as report:
        actual = torch.compile(function, backend="dnnl", fullgraph=True)(*inputs)
    torch.testing.assert_close(actual, function(*inputs))
    assert not report.rows
