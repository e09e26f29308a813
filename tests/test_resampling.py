"""interpolate, grid_sample and affine_grid at every entrance. Their kernels are tested in engines/."""

import re
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.oracle import channels_last, engines, layout
from torch.testing import assert_close

import dnnl_ops
from dnnl_ops import functional
from dnnl_ops.problem.ops import OPS
from dnnl_ops.versions import torch_is_old

ANTIALIAS = {"mode": "bilinear", "antialias": True}
CALLS = {
    "upsample_nearest1d": ((2, 3, 9), {"scale_factor": 2.3}),
    "upsample_nearest2d": ((2, 5, 9, 8), {"scale_factor": (2, 1.5)}),
    "upsample_nearest3d": ((2, 5, 4, 9, 8), {"size": 6}),
    "upsample_nearest_exact1d": ((2, 3, 9), {"size": [4], "mode": "nearest-exact"}),
    "upsample_nearest_exact2d": ((2, 5, 9, 8), {"size": torch.Size([4, 20]), "mode": "nearest-exact"}),
    "upsample_nearest_exact3d": ((2, 5, 4, 9, 8), {"scale_factor": 0.7, "mode": "nearest-exact"}),
    "upsample_linear1d": ((2, 3, 9), {"size": np.int64(20), "mode": "linear", "align_corners": True}),
    "upsample_bilinear2d": ((2, 5, 9, 8), {"scale_factor": 1.7, "mode": "bilinear"}),
    "upsample_bilinear2d_aa": ((2, 5, 9, 8), {"size": (4, 3), "mode": "bilinear", "antialias": True}),
    "upsample_trilinear3d": (
        (2, 5, 4, 9, 8),
        {"scale_factor": 1.3, "mode": "trilinear", "recompute_scale_factor": True},
    ),
    "upsample_bicubic2d": ((2, 5, 9, 8), {"size": (11, 5), "mode": "bicubic", "align_corners": True}),
    "upsample_bicubic2d_aa": ((2, 5, 9, 8), {"scale_factor": 0.6, "mode": "bicubic", "antialias": True}),
}


@pytest.fixture(autouse=True)
def even_if_tiny():
    with dnnl_ops.options(engine="simd"):
        yield


def rows(report):
    return [(row.op, row.direction, row.engine) for row in report.rows]


def trained(function, input, grad_layout=torch.clone):
    input = input.detach().requires_grad_()
    output = function(input)
    grad = grad_layout(torch.arange(output.numel()).view(output.shape) % 7).to(output)
    return output.detach().cpu(), torch.autograd.grad(output, input, grad)[0].cpu()


def assert_like(actual, expected):
    assert_close(actual, expected)
    assert list(map(layout, actual)) == list(map(layout, expected))


def test_every_interpolation_has_a_call():
    assert set(CALLS) == {name for name in OPS if name.startswith("upsample")}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("way", ["functional", "aten", "dpcpp"])
def test_interpolate_at_each_entrance(name, way, request):
    shape, kwargs = CALLS[name]
    device = request.getfixturevalue("dpcpp") if way == "dpcpp" else "cpu"
    if way == "aten":
        request.getfixturevalue("recent_torch")
    for input_layout, grad_layout in ((torch.clone, channels_last), (channels_last, torch.clone)):
        input = input_layout(torch.randn(shape))
        expected = trained(lambda x: F.interpolate(x, **kwargs), input, grad_layout)
        patch = nullcontext() if way == "dpcpp" else dnnl_ops.patch(way)
        with patch, dnnl_ops.record() as report:
            actual = trained(lambda x: F.interpolate(x, **kwargs), input.to(device), grad_layout)
        assert rows(report) == [(name, "forward", "simd"), (name, "backward", "simd")]
        assert_like(actual, expected)


@pytest.mark.parametrize("name", CALLS)
def test_interpolate_falls_back_in_both_directions(name, monkeypatch, fresh_routes):
    def fail(*args):
        raise RuntimeError("broken")

    monkeypatch.setattr("dnnl_ops.engines.simd.resampling.entry", lambda name: fail)
    shape, kwargs = CALLS[name]
    input = torch.randn(shape)
    with dnnl_ops.options(strict=False), dnnl_ops.record() as report:
        actual = trained(lambda x: functional.interpolate(x, **kwargs), input)
    assert [row.reason for row in report.rows] == ["simd failed: broken"] * 2
    assert_like(actual, trained(lambda x: F.interpolate(x, **kwargs), input))


@pytest.mark.parametrize("name", ["upsample_nearest1d", "upsample_bilinear2d", "upsample_bicubic2d_aa"])
def test_interpolate_can_be_differentiated_twice(name):
    shape, kwargs = CALLS[name]
    input = torch.randn(1, 2, *shape[2:], dtype=torch.float64, requires_grad=True)
    with dnnl_ops.record() as report:
        assert torch.autograd.gradgradcheck(
            lambda x: functional.interpolate(x, **kwargs), input, fast_mode=True
        )
    assert engines(report) == {"simd"}


@pytest.mark.parametrize("kwargs", [{"size": 3}, {"scale_factor": 0.4}, {"scale_factor": 1.2}])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_area_is_adaptive_pooling(rank, kwargs):
    input = torch.randn(2, 3, *[9] * rank)
    with dnnl_ops.record() as report:
        actual = trained(lambda x: functional.interpolate(x, mode="area", **kwargs), input)
    assert {row[::2] for row in rows(report)} == {(f"adaptive_avg_pool{rank}d", "simd")}
    assert_like(actual, trained(lambda x: F.interpolate(x, mode="area", **kwargs), input))


def assert_same_error(call, level):
    with pytest.raises((RuntimeError, ValueError, TypeError, AttributeError)) as stocks:
        call()
    with dnnl_ops.patch(level), pytest.raises(stocks.type, match=re.escape(str(stocks.value))):
        call()


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"size": 4, "scale_factor": 2},
        {"size": 4, "recompute_scale_factor": True},
        {"size": 4, "align_corners": False},
        {"size": 4, "antialias": True},
        {"size": 4, "mode": "area", "align_corners": True},
        {"size": 4, "mode": "linear"},
        {"size": 4, "mode": "bilinear", "align_corners": 1},
        {"size": 4, "mode": ["nearest"]},
        {"size": 4.0},
        {"size": (4,)},
        {"size": (4,), "mode": "area"},
        {"size": (4, None), "mode": "area"},
        {"size": (4, 0)},
        {"size": (4, -1), "mode": "bicubic"},
        {"scale_factor": (2,)},
        {"scale_factor": (2, None)},
        {"scale_factor": 0.01},
        {"scale_factor": -2},
        {"scale_factor": float("inf")},
        {"scale_factor": "2"},
    ],
    ids=str,
)
def test_an_invalid_interpolation_raises_stocks_error(kwargs, level):
    assert_same_error(lambda: F.interpolate(torch.ones(1, 2, 5, 6), **kwargs), level)


@pytest.mark.parametrize(
    "input",
    [torch.ones(5, 6), torch.ones(1, 0, 5, 6), torch.ones(1, 2, 0, 6), torch.ones(1, 2, 5, 6).long(), None],
)
def test_an_invalid_input_raises_stocks_error(input, level):
    assert_same_error(lambda: F.interpolate(input, scale_factor=2), level)


def test_a_scale_that_does_not_fit_the_size_stays_with_stock(recent_torch):
    input, call = torch.randn(1, 2, 5, 6), torch.ops.aten.upsample_bilinear2d.default
    expected = call(input, [7, 7], False, 0.001, None)
    with dnnl_ops.patch("aten"), dnnl_ops.record() as report:
        assert torch.equal(call(input, [7, 7], False, 0.001, None), expected)
    assert engines(report) == {"stock"}


def warp(ops, input, theta, **kwargs):
    return ops.grid_sample(input, ops.affine_grid(theta, input.shape, False), align_corners=False, **kwargs)


def image_and_theta(rank, dtype=torch.float32):
    theta = torch.eye(rank, rank + 1) + 0.2 * torch.randn(2, rank, rank + 1)
    return torch.randn(2, 3, *(5, 9, 8)[-rank:], dtype=dtype), theta.to(dtype)


@pytest.mark.parametrize("wanted", [(), (0,), (1,), (0, 1)], ids=str)
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("way", ["functional", "aten", "dpcpp"])
def test_a_warp_and_its_gradients_at_each_entrance(way, rank, wanted, request):
    device = request.getfixturevalue("dpcpp") if way == "dpcpp" else "cpu"
    if way == "aten":
        request.getfixturevalue("recent_torch")
    given = image_and_theta(rank)

    def run(device):
        tensors = [x.to(device, copy=True).requires_grad_(i in wanted) for i, x in enumerate(given)]
        output = warp(F, *tensors, padding_mode="reflection").mul_(2)
        gradients = torch.autograd.grad(output.square().sum(), [tensors[i] for i in wanted]) if wanted else ()
        return [x.detach().cpu() for x in (output, *gradients)]

    expected = run("cpu")
    with nullcontext() if way == "dpcpp" else dnnl_ops.patch(way), dnnl_ops.record() as report:
        assert_close(run(device), expected, rtol=1e-4, atol=1e-4)
    assert rows(report)[:2] == [
        ("affine_grid", "forward", "simd"),
        (f"grid_sample{rank}d", "forward", "simd"),
    ]


def test_a_warp_can_be_differentiated_as_often_as_stocks():
    image, theta = (x.requires_grad_() for x in image_and_theta(2, torch.float64))
    assert torch.autograd.gradgradcheck(
        lambda theta: functional.affine_grid(theta, image.shape, True), theta, fast_mode=True
    )

    def second_gradients(ops):
        (first,) = torch.autograd.grad(warp(ops, image, theta).square().sum(), theta, create_graph=True)
        try:
            return torch.autograd.grad(first.square().sum(), (image, theta))
        except RuntimeError:  # Older versions of torch lack the formula.
            return ()

    assert_close(second_gradients(functional), second_gradients(F))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_large_16_bit_image_is_sampled_as_in_float32(dtype):
    image, grid = torch.rand(1, 1, 300, 300).to(dtype), (torch.rand(1, 9, 9, 2) * 2 - 1).to(dtype)
    with dnnl_ops.options(engine="auto"):
        actual = trained(lambda x: functional.grid_sample(x, grid, align_corners=False), image)
    expected = trained(lambda x: F.grid_sample(x, grid.float(), align_corners=False), image.float())
    assert_close(actual, [x.to(dtype) for x in expected])


def test_autocast_gives_stocks_types_and_values(level):
    image, theta = image_and_theta(2)

    def run():
        with torch.autocast("cpu"):
            grid = F.affine_grid(theta, image.shape, False)
            low = F.interpolate(image.bfloat16(), scale_factor=2)
            return grid, low, F.grid_sample(low, grid, align_corners=False)

    expected = run()
    with dnnl_ops.patch(level), dnnl_ops.record() as report:
        assert_close(run(), expected)
    assert [row.engine for row in report.rows] == ["stock", "simd", "simd"]


def test_the_default_alignment_warns_once_as_stock_does_and_is_served():
    image, theta = image_and_theta(2)

    def run():
        with pytest.warns(UserWarning) as caught:
            output = F.grid_sample(image, F.affine_grid(theta, image.shape), "bicubic", "border", None)
        # An old torch names its own line as the place.
        places = [() if torch_is_old() else (warning.filename, warning.lineno) for warning in caught]
        return output, [str(warning.message) for warning in caught] + places

    expected, stocks = run()
    with dnnl_ops.patch(), dnnl_ops.record() as report:
        actual, ours = run()
    assert ours == stocks and [row.engine for row in report.rows] == ["simd"] * 2
    assert_close(actual, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, grid: F.grid_sample(x, grid, "linear", align_corners=True),
        lambda x, grid: F.grid_sample(x, grid, padding_mode="wrap", align_corners=True),
        lambda x, grid: F.grid_sample(x, grid, align_corners=1),
        lambda x, grid: F.grid_sample(x, None, align_corners=True),
        lambda x, grid: F.grid_sample(x, grid[:1], align_corners=True),
        lambda x, grid: F.grid_sample(x, grid[0], align_corners=True),
        lambda x, grid: F.grid_sample(x, grid[..., :1], align_corners=True),
        lambda x, grid: F.grid_sample(x, grid.double(), align_corners=True),
        lambda x, grid: F.grid_sample(x.long(), grid.long(), align_corners=True),
        lambda x, grid: F.grid_sample(x[..., :0], grid, align_corners=True),
        lambda x, grid: F.grid_sample(
            x[..., None], x[..., None].expand(-1, -1, -1, -1, 3), "bicubic", "zeros", True
        ),
        lambda x, grid: F.affine_grid(x[:, 0, :2, :3], (3, 1, 4, 4), True),
        lambda x, grid: F.affine_grid(x[:, 0, :2, :3], (2, 1, 4, 4, 4), True),
        lambda x, grid: F.affine_grid(x[:, 0, :2, :3], (2, 1, 0, 4), False),
        lambda x, grid: F.affine_grid(x[:, 0, :2, :3], (2, 1, 4.0, 4), False),
        lambda x, grid: F.affine_grid(x[:, 0, :2, :3].long(), (2, 1, 4, 4), False),
        lambda x, grid: F.affine_grid(x[0, 0, :2, :3], (2, 1, 4, 4), False),
        lambda x, grid: F.affine_grid(None, (2, 1, 4, 4), False),
    ],
)
def test_an_invalid_warp_raises_stocks_error(call, level):
    assert_same_error(lambda: call(torch.ones(2, 3, 5, 6), torch.zeros(2, 4, 4, 2)), level)


def test_a_grid_of_one_row_warns_of_its_corners():
    with pytest.warns(UserWarning, match="unit-size grids"):
        functional.affine_grid(torch.ones(1, 2, 3), (1, 1, 1, 9), True)


class Tagged(torch.Tensor):
    seen = []  # noqa: RUF012

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        cls.seen.append(function)
        return super().__torch_function__(function, types, args, kwargs)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "area"])
def test_a_subclass_sees_one_call_and_gets_our_kernel(mode, level):
    input, original = torch.randn(1, 2, 9, 8), F.interpolate
    tagged, expected = input.as_subclass(Tagged), F.interpolate(input, 5, mode=mode)
    Tagged.seen.clear()
    with dnnl_ops.patch(level), dnnl_ops.record() as report:
        output = F.interpolate(tagged, 5, mode=mode)
    assert Tagged.seen == [original] and type(output) is Tagged and engines(report) == {"simd"}
    assert_close(output.as_subclass(torch.Tensor), expected)


def test_a_subclass_is_warped_by_our_kernels(level):
    image, theta = image_and_theta(3)
    with dnnl_ops.patch(level), dnnl_ops.record() as report:
        output = warp(F, image.as_subclass(Tagged), theta.as_subclass(Tagged))
    assert type(output) is Tagged and [row.engine for row in report.rows] == ["simd"] * 2
    assert_close(output.as_subclass(torch.Tensor), warp(F, image, theta))


class Resize(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Upsample(scale_factor=2.0)

    def forward(self, x):
        y = F.interpolate(self.up(x), scale_factor=0.75, mode="area")
        y = F.grid_sample(y, F.affine_grid(x[:, 0, :2, :3], x.shape, align_corners=True), align_corners=True)
        return F.interpolate(y, size=x.shape[2:], mode="bilinear")


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)
@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: torch.fx.symbolic_trace(model).code,
        lambda model, x: [node.kind() for node in torch.jit.script(model).inlined_graph.nodes()],
        lambda model, x: [node.kind() for node in torch.jit.trace(model, x).inlined_graph.nodes()],
        lambda model, x: torch.export.export(model, (x,)).graph_module.code,
    ],
    ids=["fx", "script", "trace", "export"],
)
def test_captured_graphs_are_as_without_us(capture, level):
    input = torch.randn(1, 2, 8, 8)
    expected = capture(Resize(), input)
    dnnl_ops.patch(level)
    assert capture(Resize(), input) == expected


@pytest.mark.parametrize(
    ("input", "kwargs", "engine"),
    [
        (torch.ones(1, 3, 64, 64), {"scale_factor": 2}, "simd"),
        (channels_last(torch.ones(1, 3, 64, 64)), {"scale_factor": 0.5, "mode": "bilinear"}, "simd"),
        (channels_last(torch.ones(1, 64, 16, 16)), {"scale_factor": 2, "mode": "bicubic"}, "simd"),
        (torch.ones(1, 1, 4, 4).bfloat16().requires_grad_(), {"size": 2, **ANTIALIAS}, "simd"),
        (torch.ones(1, 1, 4, 4).requires_grad_(), {"size": (2, 1), **ANTIALIAS}, "simd"),
        (torch.ones(1, 1, 4, 4).requires_grad_(), {"size": 2, **ANTIALIAS}, "stock"),
        (torch.ones(1, 3, 64, 64), {"size": 64, **ANTIALIAS}, "stock"),
        (channels_last(torch.ones(1, 64, 16, 16)), {"scale_factor": 2}, "stock"),
        (torch.ones(9, 9, 64, 2), {"scale_factor": 2}, "stock"),
        (torch.ones(9, 9, 640), {"size": 32}, "stock"),
        (torch.ones(1, 1, 40_000), {"scale_factor": 2}, "stock"),
        (torch.ones(1, 3, 64, 64).byte(), {"size": 32, **ANTIALIAS}, "stock"),
    ],
)
def test_auto_takes_an_interpolation_where_it_gains_or_stock_is_wrong(input, kwargs, engine):
    with dnnl_ops.options(engine="auto"), dnnl_ops.record() as report:
        functional.interpolate(input, **kwargs)
    assert engines(report) == {engine}


@pytest.mark.parametrize(
    ("input", "side", "mode", "engine"),
    [
        (torch.ones(2, 3, 64, 64), 64, "bilinear", "simd"),
        (torch.ones(2, 3, 300, 9).half(), 2, "bilinear", "simd"),
        (torch.ones(2, 3, 64, 64), 2, "bilinear", "stock"),
        (torch.ones(2, 3, 64, 64).mT, 64, "bilinear", "stock"),
        (torch.ones(2, 3, 64, 64).requires_grad_(), 16, "bilinear", "stock"),
        (torch.ones(2, 1, 64, 64), 64, "nearest", "stock"),
    ],
)
def test_auto_takes_a_sampling_where_it_gains_or_stock_is_wrong(input, side, mode, engine):
    with dnnl_ops.options(engine="auto"), dnnl_ops.record() as report:
        functional.grid_sample(input, input.new_zeros(2, side, side, 2), mode, align_corners=False)
    assert engines(report) == {engine}


@pytest.mark.parametrize("name", ["upsample_nearest1d", "upsample_bilinear2d", "upsample_bicubic2d_aa"])
@pytest.mark.parametrize("input_layout", [torch.clone, channels_last])
def test_the_ops_for_compiled_graphs_are_well_formed(name, input_layout):
    import dnnl_ops.library  # noqa: F401

    input = input_layout(torch.randn(CALLS[name][0])).requires_grad_()
    sizes = [2 * side for side in input.shape[2:]]
    forward, backward = (getattr(torch.ops.dnnl_ops, name + end).default for end in ("", "_backward"))
    grad = input_layout(forward(input, sizes)).detach().requires_grad_()
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    torch.library.opcheck(forward, (input, sizes, [2.0] * len(sizes)), test_utils=checks)
    torch.library.opcheck(backward, (grad, input.shape, sizes, None, False), test_utils=checks)
    assert torch.autograd.gradgradcheck(lambda x: forward(x, sizes), input.double(), fast_mode=True)
