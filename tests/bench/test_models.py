from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch
from torch import nn

import dnnl_ops
from dnnl_ops.bench import models, networks
from dnnl_ops.bench.case import Tensors
from dnnl_ops.bench.compiled import compile_alone
from dnnl_ops.bench.networks import Network
from dnnl_ops.measure.timing import Effort


def small_classifier():
    layers = (nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2))
    return nn.Sequential(*layers), Tensors(torch.randn(1, 3, 64, 64))


def small_loss():
    return nn.MaxPool3d(3, 1, 1), Tensors(torch.randn(1, 2, 8, 16, 16), torch.randn(1, 2, 8, 16, 16))


@pytest.fixture
def small_networks(monkeypatch):
    small = [
        Network("googlenet", "Small", "torch", small_classifier),
        Network("cldice", "Loss", "torch", small_loss),
    ]
    monkeypatch.setattr(networks, "NETWORKS", small)
    monkeypatch.setattr(models, "EFFORT", Effort(3, 0))
    return small


def test_times_the_eager_contestants(small_networks, measured, dpcpp):
    chosen = [f"--contestant={name}" for name in ("channels_last", "patched", "dpcpp", "optimize")]
    results, _ = measured("--models", "--device", "dpcpp", *chosen)
    classifier, loss = (case["results"] for case in results["cases"])

    assert [case["direction"] for case in results["cases"]] == ["forward", "forward+backward"]
    assert all(result["seconds"] for result in classifier.values())
    for result in (classifier["patched"], classifier["dpcpp"], loss["patched"]):
        assert {"simd", "onednn"} & set(result["engine"].split("+"))
    assert classifier["optimize"]["engine"] == "plan"
    assert loss["optimize"]["note"] == "for inference only"
    assert classifier["optimize"]["first_call"] > classifier["optimize"]["seconds"]


def test_the_backend_and_inductor_get_the_same_settings(small_networks, measured, recent_torch, monkeypatch):
    from torch._inductor import config

    seen = []

    def spy(module, backend):
        return compile_alone(
            module, lambda graph, _: seen.append((backend, config.freezing)) or graph.forward
        )

    monkeypatch.setattr(models, "compile_alone", spy)
    measured("--models", "--peers", "--filter", "googlenet")
    assert seen == [("inductor", False), ("dnnl", False), ("inductor", True), ("dnnl", True)]
    assert not config.freezing


def test_optimize_meets_the_runtimes_at_each_batch_size(small_networks, measured, bench):
    if not (find_spec("onnxruntime") and find_spec("openvino")):  # An import here would turn on telemetry.
        pytest.skip("needs the peers extra")
    chosen = [f"--contestant={name}" for name in ("channels_last", "optimize", "onnxruntime", "openvino")]
    results, _ = measured("--models", "--filter", "googlenet", "--batch", "1", "--batch", "3", *chosen)
    assert [case["shape"][0] for case in results["cases"]] == [1, 3]
    times = [{name: x["seconds"] for name, x in case["results"].items()} for case in results["cases"]]
    leads = [min(x[name] for name in x if name != "optimize") / x["optimize"] for x in times]
    (line,) = [x for x in results["summary"] if (x["contestant"], x["over"]) == ("optimize", "best peer")]
    assert line["geometric_mean"] == pytest.approx((leads[0] * leads[1]) ** 0.5)
    assert "--batch needs --models" in bench("--batch", "2").stderr


def test_names_the_missing_package(small_networks, bench):
    small_networks[1] = replace(small_networks[1], package="no_such_package")
    result = bench("--models", "--contestant", "patched")
    assert result.exit_code == 0
    assert "no_such_package not installed (the `models` extra)" in result.stderr
    assert bench("--models", "--filter", "cldice").exit_code == 1


@pytest.mark.parametrize("network", [x for x in networks.NETWORKS if "encoder" not in x.name], ids=str)
def test_the_real_networks_reach_an_engine(network):
    if network.missing:
        pytest.skip("needs the models extra")
    module, tensors = network.build()
    with tensors.grad_mode(), dnnl_ops.patch(), dnnl_ops.record() as report:
        tensors.step(module)()
    assert any(row.engine != "stock" for row in report.rows)


def test_two_networks_need_nothing_but_torch(measured, recent_torch, monkeypatch):
    monkeypatch.setattr(models, "EFFORT", Effort(3, 0))
    results, _ = measured("--models", "--filter", "plain", "--contestant", "optimize")
    assert [case["results"]["optimize"]["engine"] for case in results["cases"]] == ["plan"] * 2
