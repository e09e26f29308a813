"""On a torch newer than any that was tested, what fails its trial is stock's, and says so once."""

import pickle

import pytest
import torch
from support.networks import assert_same, planned, ready, unit

import dnnl_ops
from dnnl_ops import selfcheck, versions


@pytest.fixture(autouse=True)
def untested(recent_torch, monkeypatch):
    monkeypatch.setattr(versions, "NEWEST_TESTED", (2, 0))
    monkeypatch.setattr(selfcheck, "_verdicts", {})


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "dnnl_ops"]


def test_a_torch_that_works_keeps_every_gain(dpcpp, caplog):
    model, x, state = ready(unit(3)), torch.randn(4, 3, 32, 32), torch.get_rng_state()
    with torch.inference_mode(), dnnl_ops.patch(), dnnl_ops.record() as report:
        torch.nn.functional.max_pool2d(x, 2)
    assert report.rows[-1].engine == "simd"
    assert planned(dnnl_ops.optimize(model), x) and dnnl_ops.device() == dpcpp
    assert list(selfcheck._verdicts.values()) == [True] * 3 and not warnings(caplog)
    assert torch.equal(state, torch.get_rng_state())


def test_a_gate_that_lets_the_wrong_tensors_pass(fresh_routes, monkeypatch, caplog):
    monkeypatch.setattr("dnnl_ops.entrances.eager.obstacle", lambda tensor: "")
    stocks = torch.nn.functional.max_pool2d
    for _ in range(2):
        with dnnl_ops.patch():
            assert torch.nn.functional.max_pool2d is stocks
    (line,) = warnings(caplog)
    assert line.startswith("dnnl_ops.patch does not work on torch") and "another answer" in line


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("dnnl_ops.torch_private.dynamo._trace", None),
        ("dnnl_ops.inference.weights.Weights.refresh", lambda self: True),
    ],
)
def test_a_tracer_that_fails_or_a_write_that_goes_unseen(name, broken, monkeypatch, caplog):
    model, x = ready(unit(3)), torch.randn(1, 3, 8, 8)
    stored = pickle.dumps(dnnl_ops.optimize(model))
    selfcheck._verdicts.clear()
    monkeypatch.setattr(name, broken)
    for fast in (pickle.loads(stored), dnnl_ops.optimize(model)):
        assert_same(fast(x).detach(), model(x).detach())
        assert not planned(fast, x)
    (line,) = warnings(caplog)
    assert line.startswith("dnnl_ops.optimize does not work on torch")


def test_the_backend_gives_way_to_inductor(monkeypatch, caplog):
    monkeypatch.setattr("dnnl_ops.torch_private.compile.with_pass", None)
    x = torch.randn(8)
    assert_same(torch.compile(lambda x: x.sin() + 1, backend="dnnl")(x), x.sin() + 1)
    assert len(warnings(caplog)) == 1


def test_a_private_name_that_is_gone(python):
    source = """
        import logging, sys, torch, dnnl_ops, dnnl_ops.versions
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        dnnl_ops.versions.NEWEST_TESTED = (2, 0)
        del torch._C._dispatch_keys
        dnnl_ops.patch(), dnnl_ops.patch(level="aten"), dnnl_ops.unpatch()
        print(dnnl_ops.functional.max_pool2d(torch.ones(1, 2, 2), 2).item())
    """
    warning, result = python(source).splitlines()
    assert "_dispatch_keys" in warning and result == "1.0"
