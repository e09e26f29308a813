"""Which filters engine="auto" takes, and which it leaves to stock."""

import pytest
import torch
from support.filters import Filter
from support.oracle import channels_last
from torch.testing import assert_close

import dnnl_ops
from dnnl_ops.engines.auto import filters
from dnnl_ops.routing import cache

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="stock has no oneDNN")


@pytest.mark.parametrize(
    ("shape", "window", "form", "forward", "backward"),
    [
        ((1, 3, 96, 96), (11, 11), torch.clone, "simd", "simd"),
        ((2, 3, 128, 128), (5, 5), channels_last, "simd", "simd"),
        ((2, 64, 56, 56), (3, 3), torch.clone, "simd", "simd"),
        ((2, 64, 56, 56), (3, 3), channels_last, "stock", None),
        ((1, 240, 4, 4), (5, 5), torch.clone, "simd", "simd"),
        ((4, 576, 2, 2), (5, 5), torch.clone, "stock", None),
        ((4, 576, 7, 7), (5, 5), torch.Tensor.double, "simd", "simd"),
        ((1, 1, 8, 8), (3, 3), torch.clone, "stock", None),
        ((4, 1, 200, 200), (1, 1), torch.clone, "stock", None),
        ((4, 3, 200, 200), (1, 1), torch.clone, "stock", None),
        ((64, 512, 4, 4), (2, 2), torch.clone, "stock", None),
        ((8, 256, 12, 12), (11, 11), torch.clone, "stock", None),
        ((1, 1, 200, 200), (198, 198), torch.Tensor.double, "simd", "stock"),
    ],
)
def test_the_engine_of_each_direction(shape, window, form, forward, backward):
    input = form(torch.randn(shape).round())
    weight = torch.randn(shape[1], 1, *window).round().to(input.dtype)
    call = Filter(input, weight, None, {"padding": "same"} if window[0] > shape[2] else {})
    grad = torch.ones(call.stock().shape)
    with dnnl_ops.record() as report:
        assert_close(call.answers(Filter.ours, grad), call.answers(Filter.stock, grad), rtol=0, atol=0)
    assert [row.engine for row in report.rows] == [forward, backward][: 1 + bool(backward)]
    assert all(bool(row.reason) == (row.engine == "stock") for row in report.rows)


@pytest.mark.parametrize("inputs", [1, 64])
def test_a_16_bit_layer_needs_no_route_unless_it_is_recorded(inputs, fresh_routes, monkeypatch):
    monkeypatch.setattr(filters, "ONEDNN_DTYPES", {torch.bfloat16})
    tensors = torch.randn(2, 64, 7, 7).bfloat16(), torch.randn(64, inputs, 3, 3).bfloat16()
    call = Filter(*tensors, None, {"groups": 64 // inputs})
    assert torch.equal(call.ours(), call.stock())
    assert not cache._routes
    with dnnl_ops.record() as report:
        assert torch.equal(call.ours(), call.stock())
    assert len(cache._routes) == len(report.rows) == 1
