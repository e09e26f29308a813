"""`precision`, models that are already narrow, and autocast."""

import copy
import math
import pickle
import warnings

import pytest
import torch
import torch.nn.functional as F
from support.networks import Wired, ready, rows_of
from torch import nn

import dnnl_ops
from dnnl_ops.inference import formats
from dnnl_ops.inference.config import Config
from dnnl_ops.native import matmul

each_precision = pytest.mark.parametrize(("precision", "bound"), [("bfloat16", 0.005), ("int8", 0.03)])
each_dtype = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def error(result, exact):
    return float((result.float() - exact).norm() / exact.norm())


def kernels(function, *args):
    """Those of the linear layers and convolutions. Nothing may run outside a plan."""
    rows = rows_of(function, *args)
    assert {row.engine for row in rows} == {"plan"}
    return [row.reason.partition(": ")[2] for row in rows if "linear" in row.op or "conv" in row.op]


def perceptron():
    return nn.Sequential(nn.Linear(256, 320), nn.GELU(), nn.Linear(320, 256)).eval()


class Decoder(nn.Module):
    """One layer in Llama's manner."""

    def __init__(self):
        super().__init__()
        self.table, self.scale = nn.Embedding(50, 256), nn.Parameter(torch.rand(256) + 0.5)
        self.qkv, self.gate, self.up = nn.Linear(256, 768), nn.Linear(256, 320), nn.Linear(256, 320)
        self.norm, self.head = nn.LayerNorm(256), nn.Linear(320, 300)
        ready(self)

    def forward(self, tokens, cache=None):
        x = self.table(tokens)
        normed = x.float() * (x.float().pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
        q, k, v = self.qkv(self.scale * normed.to(x.dtype)).unflatten(-1, (3, 4, 64)).permute(2, 0, 3, 1, 4)
        if cache is not None:
            k, v = torch.cat([cache[0], k], -2), torch.cat([cache[1], v], -2)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=cache is None)
        x = self.norm(x + attended.transpose(1, 2).flatten(2))
        return self.head(F.silu(self.gate(x)) * self.up(x)), (k.contiguous(), v.contiguous())


def bottleneck():
    def unit(inputs, outputs, size, **options):
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, **options), nn.BatchNorm2d(outputs))

    def forward(self, x):
        x = self.stem(x).relu()
        return (self.expand(self.reduce(x).relu()) + x[..., ::2, ::2]).relu()

    parts = {
        "stem": unit(3, 256, 3),
        "reduce": unit(256, 256, 3, stride=2, padding=1),
        "expand": unit(256, 256, 1),
    }
    return Wired(forward, **parts)


@each_precision
def test_a_transformer_is_close_and_a_sample_does_not_depend_on_its_batch(precision, bound):
    model, tokens = Decoder(), torch.randint(50, (3, 9))
    fast = dnnl_ops.optimize(model, precision=precision)
    result = fast(tokens)[0]
    assert result.dtype is torch.float32
    assert 1e-4 < error(result, model(tokens)[0]) < bound
    assert {kernel.split()[2] for kernel in kernels(fast, tokens)} == {precision}
    assert torch.equal(fast(tokens[1:2])[0], result[1:2])
    torch.testing.assert_close(fast.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_convolutions_are_narrow_where_that_pays(precision, monkeypatch):
    monkeypatch.setattr(matmul, "has_fast_bfloat16", lambda: True)  # The kernel is right on any CPU.
    model, x = bottleneck(), torch.randn(2, 3, 9, 11)
    fast = dnnl_ops.optimize(model, precision=precision)
    result, expected = fast(x), model(x)
    assert 1e-5 < error(result, expected) < 0.02
    assert result.stride() == expected.stride()
    assert [precision in kernel for kernel in kernels(fast, x)] == [False, True, True]


def test_a_convolution_is_judged_with_its_norm():
    model, x = nn.Sequential(nn.Conv2d(256, 256, 1), nn.BatchNorm2d(256)), torch.randn(2, 256, 6, 6) + 4
    torch.optim.swa_utils.update_bn([x], model)  # It takes away the mean, and leaves the mean's error.
    fast = dnnl_ops.optimize(model.eval(), precision="int8")
    assert error(fast(x), model(x)) < 0.02
    assert "as int8 would be" in kernels(fast, x)[0]


def test_a_thin_convolution_stays_in_float32(monkeypatch):
    monkeypatch.setattr(matmul, "has_fast_bfloat16", lambda: True)
    fast = dnnl_ops.optimize(nn.Sequential(nn.Conv2d(3, 64, 7, 2)).eval(), precision="int8")
    assert kernels(fast, torch.randn(1, 3, 32, 32)) == ["sliding"]


def test_nan_stays_in_its_row():
    fast, x = dnnl_ops.optimize(perceptron(), precision="int8"), torch.randn(5, 256)
    expected = fast(x)
    x[2, 100] = expected[2] = math.nan
    torch.testing.assert_close(fast(x), expected, rtol=0, atol=0, equal_nan=True)


def test_a_layer_that_int8_would_ruin_stays_wider_until_its_weights_change():
    model, x = perceptron(), torch.randn(8, 256)
    x[:, 7] = 256  # an outlier, which the bias cancels
    model[0].weight[:, 7] = model[0].weight[:, 7].bfloat16()
    model[0].bias -= 256 * model[0].weight[:, 7]
    fast = dnnl_ops.optimize(model, precision="int8")
    fast(torch.zeros_like(x))  # A warm-up decides nothing.
    assert error(fast(x), model(x)) < 0.03
    for each in (x, torch.randn(2, 3, 256)):  # The second is captured anew.
        first, second = kernels(fast, each)
        assert first.startswith("linear in bfloat16")
        assert "as int8 would be" in first
        assert second == "linear in int8"
    model[0].weight[:, 7] = model[0].bias[:] = 0
    fast.load_state_dict(model.state_dict())
    assert error(fast(x), model(x)) < 0.03
    assert kernels(fast, x) == ["linear in int8"] * 2


def test_balancing_contains_the_outliers_that_weights_and_norms_show():
    weight, scale = torch.randn(64, 256), torch.ones(256)
    scale[::50] = 300
    rows = torch.randn(32, 256) * scale
    hints = (scale,), (), (1 / scale,)  # The last cancels what the weights show.
    both, weights, neither = (formats.int8_error(rows, norm, [(weight / scale, None)]) for norm in hints)
    assert both < 0.016
    assert weights < neither / 5


def test_a_result_that_is_too_far_off_makes_the_layers_wider():
    layers = {"first": nn.Linear(256, 256), "second": nn.Linear(256, 256)}
    layers["second"].load_state_dict({name: x * 1.0001 for name, x in layers["first"].state_dict().items()})
    model, x = (
        Wired(lambda self, x: self.first(x) - self.second(x * 1.001 + 1e-3), **layers),
        torch.randn(8, 256),
    )
    fast = dnnl_ops.optimize(model, precision="int8")
    assert error(fast(x), model(x)) < 1e-3
    assert all(kernel.startswith("linear, as the result was too far off") for kernel in kernels(fast, x))


def test_a_wrong_plan_is_caught_in_any_precision(monkeypatch):
    pack = matmul.pack
    monkeypatch.setattr(matmul, "pack", lambda weight, *rest: pack(weight * 1.3, *rest))
    model, x = perceptron(), torch.randn(5, 256)
    with dnnl_ops.options(strict=False):
        assert torch.equal(dnnl_ops.optimize(model, precision="int8")(x), model(x))


@each_dtype
def test_a_narrow_model_decodes_closer_to_float32_than_stock(dtype):
    model, tokens = Decoder().to(dtype), torch.randint(50, (2, 8))
    fast, results = dnnl_ops.optimize(model), []
    for module in (fast, model, copy.deepcopy(model).float()):
        first, cache = module(tokens[:, :5])
        steps = [first]
        for at in range(5, 8):
            step, cache = module(tokens[:, at : at + 1], cache)
            steps.append(step)
        results.append([torch.cat(steps, 1), *cache])
    for ours, stock, exact in zip(*results, strict=True):
        assert ours.dtype is dtype
        assert error(ours, exact) <= error(stock, exact)
    name = str(dtype).removeprefix("torch.")
    assert {kernel.split()[2] for kernel in kernels(fast, tokens[:, :1], results[1][1:])} == {name}


@each_dtype
@pytest.mark.parametrize("way", ["weights", "autocast"])
def test_a_narrow_network_is_closer_to_float32_than_stock(dtype, way):
    model, x = bottleneck(), torch.randn(1, 3, 7, 7)
    if way == "weights":
        model, x = model.to(dtype), x.to(dtype)
    exact, fast = copy.deepcopy(model).float()(x.float()), dnnl_ops.optimize(model)
    with torch.autocast("cpu", dtype, enabled=way == "autocast"):
        ours, stock = fast(x), model(x)
        assert len(kernels(fast, x)) == 3
    assert (ours.dtype, ours.stride()) == (stock.dtype, stock.stride())
    assert error(ours, exact) <= error(stock, exact)


def test_norms_with_float32_weights_are_planned_under_autocast():
    model, x = (
        ready(nn.Sequential(nn.Conv1d(8, 16, 3), nn.GroupNorm(4, 16), nn.LayerNorm(20))),
        torch.randn(2, 8, 22),
    )
    fast, exact = dnnl_ops.optimize(model), model(x)
    with torch.autocast("cpu"):
        assert error(fast(x), exact) <= error(model(x), exact)
        assert len(kernels(fast, x)) == 1


def test_autocast_ends_with_its_block():
    model, tokens = Decoder(), torch.randint(50, (2, 8))
    fast, exact = dnnl_ops.optimize(model), model(tokens)[0]
    with torch.autocast("cpu"):
        ours, stock = fast(tokens)[0], model(tokens)[0]
        assert all("bfloat16" in kernel for kernel in kernels(fast, tokens))
    assert ours.dtype is stock.dtype
    assert error(ours, exact) <= error(stock, exact)
    torch.testing.assert_close(fast(tokens)[0], exact)


@pytest.mark.parametrize("outside", [False, True])
def test_a_forward_may_switch_autocast_itself(outside):
    def forward(self, x):
        with torch.autocast("cpu", enabled=not outside):
            inside, product = self.first(x), self.third.weight @ self.third.weight
        return inside, self.second(x), product, torch.einsum("ij,kj->ik", x, x)

    model, x = (
        Wired(forward, **{name: nn.Linear(64, 64) for name in ("first", "second", "third")}),
        torch.randn(4, 64),
    )
    fast = dnnl_ops.optimize(model)
    with torch.autocast("cpu", enabled=outside):
        for ours, stock in zip(fast(x), model(x), strict=True):
            assert ours.dtype is stock.dtype
            assert error(ours, stock.float()) < 4 * torch.finfo(ours.dtype).eps
        layers = [
            "bfloat16" in row.reason for row in rows_of(fast, x) if (row.op, row.engine) == ("linear", "plan")
        ]
    assert layers == [not outside, outside]


def test_rounding_that_a_model_relies_on_is_kept():
    def forward(self, x, narrow):
        y = self.layer(x)
        return y.bfloat16().float(), y.half().long(), (y + narrow).bfloat16() == 0.1, narrow * y == narrow

    layer = nn.Linear(64, 64, bias=False)
    nn.init.eye_(layer.weight)
    model, x, narrow = Wired(forward, layer=layer), torch.randn(4, 64), torch.zeros(4, 64).bfloat16()
    x[0, :2] = torch.tensor([0.1, 2.9999])
    fast = dnnl_ops.optimize(model)
    torch.testing.assert_close(fast(x, narrow), model(x, narrow), rtol=0, atol=0)
    assert kernels(fast, x, narrow) == ["linear"]


def test_a_scale_is_not_folded_into_float16():
    model = Wired(lambda self, x: self.layer(x) * 1e-4, layer=nn.Linear(256, 64)).half()
    fast, x = dnnl_ops.optimize(model), torch.randn(4, 256).half() * 1000
    assert error(fast(x), copy.deepcopy(model).float()(x.float())) < 5e-4
    assert kernels(fast, x) == ["linear"]


def test_the_precision_is_pickled_and_can_be_changed():
    model, x = nn.Linear(256, 256).eval(), torch.randn(4, 256)
    fast = dnnl_ops.optimize(model, precision="int8")
    loaded = pickle.loads(pickle.dumps(fast))
    assert torch.equal(loaded(x), fast(x))
    assert kernels(loaded, x) == ["linear in int8"]
    torch.testing.assert_close(dnnl_ops.optimize(fast)(x), model(x))


def test_stored_configs():
    assert Config.restore(None) == Config("float32")
    assert Config.restore({"version": 1, "precision": "int8"}) == Config("int8")
    with pytest.raises(ValueError, match="saved by a newer dnnl-ops"):
        Config.restore({"version": 2, "precision": "int4"})


@pytest.mark.parametrize("precision", ["int4", torch.bfloat16, None])
def test_an_unknown_precision_lists_the_choices(precision):
    with pytest.raises(ValueError, match="one of 'float32', 'bfloat16', 'int8', not"):
        dnnl_ops.optimize(perceptron(), precision=precision)


def test_a_model_that_another_library_quantized_runs_as_written():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, x = torch.ao.quantization.quantize_dynamic(perceptron()), torch.randn(4, 256)
        fast = dnnl_ops.optimize(model, precision="int8")
        assert torch.equal(fast(x), model(x))
        assert ["quantized by another library" in row.reason for row in rows_of(fast, x)] == [True]


def test_attention_is_in_bfloat16_where_that_is_faster(monkeypatch):
    monkeypatch.setattr(matmul, "has_fast_bfloat16", lambda: True)
    layer, x = nn.Linear(64, 64), torch.randn(3, 70, 64)
    model = Wired(lambda self, x: F.scaled_dot_product_attention(*[self.a(x)[:, None]] * 3), a=layer)
    for precision, kernel in (("float32", "attention"), ("bfloat16", "attention in bfloat16")):
        fast = dnnl_ops.optimize(model, precision=precision)
        with dnnl_ops.record() as report:
            result = fast(x)
        assert error(result, model(x)) < 0.01 and f"simd: {kernel}" in {row.reason for row in report.rows}
        assert torch.equal(fast(x[1:2]), result[1:2])


def test_the_layers_that_int8_suits_least_retreat_first():
    layers = {name: nn.Linear(256, 256, bias=False) for name in ("good", "poor")}
    x = torch.randn(8, 256)
    outliers = x * (1 + 30 * (torch.arange(256) % 64 == 0))
    most = 0.95 * layers["poor"](outliers)
    model = Wired(lambda self, x, y, z: (self.good(x), self.poor(y) - z), **layers)
    fast = dnnl_ops.optimize(model, precision="int8")
    assert error(fast(x, outliers, most)[1], model(x, outliers, most)[1]) < 0.15
    first, second = kernels(fast, x, outliers, most)
    assert first == "linear in int8" and second.endswith("as the result was too far off in int8")


def test_a_norm_of_one_group_is_no_convolution():
    model, x = nn.Sequential(nn.Conv2d(8, 256, 1), nn.GroupNorm(1, 256)).eval(), torch.randn(2, 8, 5, 5)
    assert error(dnnl_ops.optimize(model, precision="int8")(x), model(x)) < 1e-5
