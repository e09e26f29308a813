"""Which filters engine="auto" takes, and which it leaves to stock."""

import pytest
import torch
from support.filters import Filter
from support.oracle import channels_last
from torch.testing import assert_close

import dnnl_ops
from dnnl_ops.routing import cache

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="stock has no oneDNN")


@pytest.mark.parametrize(
    ("shape", "window", "form", "forward", "backward"),
    [
        ((1, 3, 96, 96), (11, 11), torch.clone, "simd", "simd"),
        ((2, 3, 128, 128), (5, 5), channels_last, "simd", "simd"),
        ((2, 64, 56, 56), (3, 3), torch.clone, "simd", "simd"),
        ((2, 64, 56, 56), (3, 3), channels_last, "stock", None),
        ((4, 576, 7, 7), (5, 5), torch.clone, "stock", None),
        ((4, 576, 7, 7), (5, 5), torch.Tensor.double, "simd", "simd"),
        ((1, 1, 8, 8), (3, 3), torch.clone, "stock", None),
        ((4, 1, 200, 200), (1, 1), torch.clone, "stock", None),
        ((1, 1, 200, 200), (198, 198), torch.Tensor.double, "simd", "stock"),
    ],
)
def test_the_engine_of_each_direction(shape, window, form, forward, backward):
    input = form(torch.randn(shape).round())
    call = Filter(input, torch.randn(shape[1], 1, *window).round().to(input.dtype))
    grad = torch.ones(call.stock().shape)
    with dnnl_ops.record() as report:
        assert_close(call.answers(Filter.ours, grad), call.answers(Filter.stock, grad), rtol=0, atol=0)
    assert [row.engine for row in report.rows] == [forward, backward][: 1 + bool(backward)]
    assert all(bool(row.reason) == (row.engine == "stock") for row in report.rows)


def test_a_deep_layer_needs_no_route_unless_it_is_recorded_or_an_engine_is_named(fresh_routes):
    call = Filter(torch.randn(2, 64, 7, 7), torch.randn(64, 1, 3, 3))
    assert torch.equal(call.ours(), call.stock())
    assert not cache._routes
    with dnnl_ops.options(engine="simd"):
        assert_close(call.ours(), call.stock())
    assert len(cache._routes) == 1
