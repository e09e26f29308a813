"""The comparison of a plan with its graph, the fallback, and what a new shape costs."""

import logging
import weakref

import pytest
import torch
from support.networks import Wired, assert_same, check, left_out, planned, ready, unit
from torch import nn

import dnnl_ops
from dnnl_ops import environment
from dnnl_ops.inference.runtime import check as judge
from dnnl_ops.inference.runtime import packing, region
from dnnl_ops.inference.runtime.interpreter import Interpreter
from dnnl_ops.inference.runtime.plan import Plan
from dnnl_ops.native import convolution


@pytest.fixture
def comparisons(monkeypatch):
    """The inputs on which a plan was compared with its graph."""
    calls, run = [], Interpreter.run
    monkeypatch.setattr(
        Interpreter, "run", lambda self, inputs, *how: calls.append(inputs) or run(self, inputs, *how)
    )
    return calls


@pytest.fixture
def wrong_weights(monkeypatch):
    pack = convolution.pack
    monkeypatch.setattr(convolution, "pack", lambda weight, *how: pack(-weight, *how))
    with dnnl_ops.options(strict=False):
        yield


def test_a_wrong_plan_is_dropped_and_logged(wrong_weights, x, caplog):
    model = Wired(lambda self, x: self.a(x.add_(1) + torch.rand(1)))
    fast = check(model, x)
    assert caplog.text.count("stays on PyTorch's kernels: its plan's result differs") == 1
    assert left_out(fast, x)["batch_norm"] == "its plan's result differs from PyTorch's"
    with dnnl_ops.options(strict=True), pytest.raises(RuntimeError, match="differs"):
        dnnl_ops.optimize(model)(x)


def test_no_number_of_warm_ups_on_zeros_proves_anything(wrong_weights, x):
    model = ready(unit(3))
    check(model, x, fast=check(model, x * 0, calls=6))


def test_a_warm_up_on_zeros_does_not_end_the_gain():
    layers = [x for _ in range(3) for x in (nn.Conv2d(32, 32, 3, padding=1), nn.InstanceNorm2d(32))]
    model, x = nn.Sequential(*layers).eval(), torch.randn(1, 32, 24, 24)
    fast = dnnl_ops.optimize(model)
    for _ in range(3):
        fast(x * 0)
    assert not left_out(check(model, x, fast=fast), x)


def test_a_fill_value_does_not_hide_a_wrong_result():
    expected = torch.randn(10000).masked_fill(torch.rand(10000) < 0.9, torch.finfo().min)
    assert judge.agree([expected + 1e-5], [expected], 1e-3)
    assert not judge.agree([expected + 0.1], [expected], 1e-3)


def test_a_result_that_rounding_decides_is_pytorch_s(x):
    model = Wired(lambda self, x: self.b((self.a(x) * 1e7).sin()))
    assert left_out(check(model, x, calls=3), x)["sin"] == "rounding decides its result"


def test_an_error_falls_back(x, monkeypatch, caplog):
    model = ready(unit(3))
    fast = check(model, x)

    def fail(*args):
        raise RuntimeError("no luck")

    monkeypatch.setattr(Plan, "run", fail)
    with dnnl_ops.options(strict=False):
        assert left_out(check(model, x, fast=fast), x)["relu"] == "a plan failed: no luck"
    assert caplog.text.count("no luck") == 1


def test_outputs_are_fresh_and_repeatable(x, comparisons):
    fast = dnnl_ops.optimize(Wired(lambda self, x: (y := self.a(x), self.b(y), y.clone())))
    first = fast(x)
    kept = [y.clone() for y in first]
    fast(-x)
    torch.testing.assert_close([*first, *fast(x)], kept * 2, rtol=0, atol=0)
    assert len({y.data_ptr() for y in first}) == 3 and len(comparisons) == 1


def test_new_shapes_need_no_new_plan_and_change_no_bits(recent_torch, comparisons, monkeypatch):
    made, start = [], Plan.__init__
    monkeypatch.setattr(
        Plan, "__init__", lambda self, *args: made.append(weakref.ref(self)) or start(self, *args)
    )
    model = ready(unit(3))
    fast, before = dnnl_ops.optimize(model), len(packing._shared)
    with torch.no_grad():
        for size in range(20, 20 + 2 * region.CAPACITY):
            x = torch.randn(size % 3 + 1, 3, size, 9)
            assert_same(first := fast(x), model(x))
            assert torch.equal(first, fast(x))
    assert len(made) == len(comparisons) == 2, "one for the first height, and one for any"
    assert len(packing._shared) <= before + 2, "one copy of the weights, and one of the scales"
    assert planned(fast, x)


def test_without_avx2_only_single_ops_are_ours(net, x, monkeypatch):
    monkeypatch.setattr(environment, "ISA_CEILING", "baseline")
    reasons = left_out(check(net, x), x)
    assert reasons["batch_norm"] == "plans need AVX2 or AVX-512"
    assert "max_pool2d" in reasons


def test_a_tensor_that_is_not_plain_memory(x):
    model = ready(unit(3))
    negated = torch.complex(x, x).conj().imag
    with torch.no_grad():
        assert_same(check(model, x)(negated), model(negated))


def test_the_log_shows_the_ir_and_the_kernels(x, caplog):
    with caplog.at_level(logging.DEBUG, "dnnl_ops.optimize"):
        check(ready(unit(3)), x)
    read, passed, kernels = caplog.messages
    assert read.count("\n%") == 4 and "= affine(%1, scale=" in read
    assert passed.count("\n%") == 2 and "# conv2d+batch_norm+relu on simd" in passed
    assert kernels.startswith("kernels:\nconv2d+batch_norm+relu (2, 3, 16, 20): simd: ")


def test_the_report_has_the_time_of_what_pytorch_ran(x):
    fast = check(
        Wired(
            lambda self, x: self.a(x).sort(1)[0] if x.sum() else x, a=Wired(lambda self, x: self.a(x).erfc())
        ),
        x,
    )
    with dnnl_ops.record() as report:
        fast(x)
    assert {row.op for row in report.rows if row.engine == "stock" and row.seconds > 0} == {"erfc", "Wired"}
