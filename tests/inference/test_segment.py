"""The comparison of a plan with its graph, the fallback, and the bounds on memory."""

import weakref

import pytest
import torch
from support.networks import Wired, assert_same, check, left_out, planned, ready, unit

import dnnl_ops
from dnnl_ops import environment
from dnnl_ops.inference import program, segment, weights
from dnnl_ops.inference.layers import convolution
from dnnl_ops.inference.plan import Plan


@pytest.fixture
def comparisons(monkeypatch):
    """The inputs on which a graph has run op by op."""
    calls, run = [], program.Program.run
    monkeypatch.setattr(
        program.Program, "run", lambda self, inputs, **how: calls.append(inputs) or run(self, inputs, **how)
    )
    return calls


@pytest.fixture
def wrong_weights(monkeypatch):
    monkeypatch.setattr(convolution, "in_panels", lambda weight, tiling: weights.in_panels(-weight, tiling))


def test_a_wrong_plan_is_dropped_and_logged(wrong_weights, x, caplog):
    model = Wired(lambda self, x: self.a(x.add_(1) + torch.rand(1)))
    with dnnl_ops.options(strict=False):
        fast = check(model, x)
    assert caplog.text.count("stays on PyTorch's kernels: its plan's result differs") == 1
    assert left_out(fast, x)["batch_norm"] == "its plan's result differs from PyTorch's"
    with pytest.raises(RuntimeError, match="differs"):
        dnnl_ops.optimize(model)(x)


def test_a_warm_up_with_zeros_proves_nothing(wrong_weights, x):
    model = ready(unit(3))
    with dnnl_ops.options(strict=False):
        check(model, x, fast=check(model, x * 0))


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
    fast = dnnl_ops.optimize(Wired(lambda self, x: (y := self.a(x), self.b(y))))
    first = fast(x)
    kept = [y.clone() for y in first]
    fast(-x)
    torch.testing.assert_close([*first, *fast(x)], kept * 2, rtol=0, atol=0)
    assert len(comparisons) == 1


def test_changing_shapes_are_bounded_and_each_that_returns_is_compared(comparisons, monkeypatch):
    monkeypatch.setattr(segment, "CAPACITY", 16)
    monkeypatch.setattr(segment, "_LEAST_GAIN", 1e9)
    made, start = [], Plan.__init__
    monkeypatch.setattr(
        Plan, "__init__", lambda self, *args: made.append(weakref.ref(self)) or start(self, *args)
    )
    model = ready(unit(3))
    fast, before = dnnl_ops.optimize(model), len(weights._shared)
    with torch.no_grad():
        for size in range(20, 80):
            x = torch.randn(2, 3, size, 9)
            assert_same(fast(x), model(x))
        assert len(made) == 60 and sum(plan() is not None for plan in made) <= 17
        assert len(weights._shared) <= before + 1, "one packed copy"
        assert len(comparisons) == 5
        fast(x), fast(x)
        assert len(comparisons) == 6


def test_a_passing_shape_is_not_planned_if_that_costs_more(monkeypatch):
    monkeypatch.setattr(segment, "_LEAST_GAIN", 1e-9)
    fast = dnnl_ops.optimize(ready(unit(3)))
    inputs = [torch.randn(2, 3, size, 9) for size in range(20, 26)]
    assert [bool(planned(fast, x)) for x in [*inputs, inputs[-1]]] == [True] * 5 + [False, True]


def test_weights_that_change_on_every_call_are_not_packed_each_time(x):
    model = ready(unit(3))
    fast, ran = check(model, x), []
    for _ in range(3):
        with torch.no_grad():
            fast[0].weight.mul_(2), model[0].weight.mul_(2)
        ran.append(bool(planned(fast, x)))
    assert ran == [True, False, False]
    assert planned(check(model, x, fast=fast), x)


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
