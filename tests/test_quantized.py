"""Quantized max pooling."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, note, settings
from hypothesis import strategies as st
from support.calls import draw
from support.oracle import channels_last, engines, layout

import dnnl_ops
from dnnl_ops.engines.simd import pooling
from dnnl_ops.torch_private.eager import QUANTIZED, obstacle

pytestmark = pytest.mark.filterwarnings("ignore:.*quantize")


@pytest.fixture(autouse=True)
def not_qnnpack():
    if torch.backends.quantized.engine == "qnnpack":
        pytest.skip("QNNPACK keeps its calls")


def quantized(*shape, dtype=torch.quint8):
    return torch.quantize_per_tensor(torch.randn(shape), 0.02, 101, dtype)


def assert_same(ours, stock):
    assert (ours.dtype, ours.q_scale(), ours.q_zero_point()) == (
        stock.dtype,
        stock.q_scale(),
        stock.q_zero_point(),
    )
    assert torch.equal(ours.int_repr(), stock.int_repr())
    assert layout(ours) == layout(stock)


@settings(max_examples=200)
@given(rng=st.randoms(use_true_random=True))
def test_random_calls(rng):
    call, like = draw(rng, "max_pool", (torch.float32,), most_cells=20_000)
    call.kwargs["return_indices"] = False
    stored = quantized(like.untyped_storage().nbytes() // 4, dtype=rng.choice((torch.quint8, torch.qint8)))
    input = stored.as_strided(like.shape, like.stride(), like.storage_offset())
    input = input[None] if input.dim() == 4 and call.rank == 3 else input
    note(f"{call} on {input.dtype} {tuple(input.shape)}, strides {input.stride()}")
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        assert_same(call.ours(input), call.stock(input))
    assert [(row.engine, row.dtype) for row in report.rows] == [("simd", input.dtype)]


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_the_patch_reaches_quantized_modules(arrange):
    input, pool = arrange(quantized(2, 64, 56, 56)), torch.nn.MaxPool2d(3, 2, 1)
    with dnnl_ops.patch(), dnnl_ops.record() as report:
        outputs = pool(input), torch.ao.nn.quantized.functional.max_pool2d(input, 3, 2, 1)
    assert engines(report) == {"simd"} and sum(row.calls for row in report.rows) == 2
    for output in outputs:
        assert_same(output, pool(input))


@pytest.mark.parametrize(
    "call",
    [
        lambda f: f.max_pool2d(quantized(1, 8, 64, 64), 2, return_indices=True),
        lambda f: f.adaptive_max_pool2d(quantized(1, 8, 64, 64), 2),
        lambda f: f.max_pool2d(quantized(1, 8, 64, 64), 2, (2,)),
        lambda f: f.max_pool3d(quantized(8, 4, 64, 64), 2),
        lambda f: f.max_pool2d(
            torch.quantize_per_channel(
                torch.ones(1, 8, 64, 64), torch.ones(8), torch.zeros(8).long(), 1, torch.qint8
            ),
            2,
        ),
    ],
    ids=["indices", "adaptive", "short list", "no batch", "per channel"],
)
def test_what_stock_refuses_raises_its_error(call):
    with pytest.raises(RuntimeError) as stock:
        call(F)
    with pytest.raises(stock.type) as ours, dnnl_ops.options(engine="simd"):
        call(dnnl_ops.functional)
    assert str(ours.value) == str(stock.value)


def test_other_calls_go_to_stock(monkeypatch):
    input, wide = quantized(1, 8, 64, 64), quantized(1, 8, 64, 64, dtype=torch.qint32)
    with dnnl_ops.record() as report:
        assert_same(dnnl_ops.functional.avg_pool2d(input, 2), F.avg_pool2d(input, 2))
        assert_same(dnnl_ops.functional.max_pool2d(wide, 2), F.max_pool2d(wide, 2))
        if "qnnpack" in torch.backends.quantized.supported_engines:
            monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
            assert_same(dnnl_ops.functional.max_pool2d(input, 2), F.max_pool2d(input, 2))
    assert engines(report) == {"stock"}


def test_a_failure_falls_back(monkeypatch, fresh_routes):
    monkeypatch.setattr(pooling, "entry", lambda name: lambda *_: 1)
    input = quantized(1, 8, 64, 64)
    with dnnl_ops.options(engine="simd", strict=False), dnnl_ops.record() as report:
        assert_same(dnnl_ops.functional.max_pool2d(input, 3), F.max_pool2d(input, 3))
    assert [(row.engine, row.reason[:11]) for row in report.rows] == [("stock", "simd failed")]


def test_torch_marks_a_quantized_tensor_as_we_expect():
    assert obstacle(quantized(2)) == QUANTIZED
