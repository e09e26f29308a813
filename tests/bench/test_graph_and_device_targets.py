"""The `--targets` groups for the passes and the device, on small inputs."""

import pytest
import torch

from dnnl_ops.bench.targets import device, passes
from dnnl_ops.bench.timing import Effort


@pytest.mark.usefixtures("recent_torch")
@pytest.mark.parametrize("case", passes.CASES, ids=str)
def test_each_measured_case_is_rewritten_by_its_pass(case):
    x = torch.randn(2, 8, 8, 20)
    rewritten = passes.exported(case, x, rewritten=True)
    torch.testing.assert_close(rewritten(x), case.function(x), check_stride=True)


@pytest.mark.usefixtures("recent_torch")
def test_a_pass_is_timed_exported_and_compiled(measured, monkeypatch):
    monkeypatch.setattr(passes, "CASES", [passes.Case("slice_cascade", "view", lambda x: x[1:][1:])])
    results, _ = measured("--targets", "--filter", "passes")
    seconds = {name: result["seconds"] for name, result in results["cases"][0]["results"].items()}
    assert [goal["measured"] for goal in results["targets"]] == [
        seconds["exported"] / seconds["rewritten"],
        seconds["inductor"] / seconds["dnnl"],
    ]


@pytest.mark.usefixtures("dpcpp")
def test_the_device_is_timed_against_cpu(measured, monkeypatch):
    small = {"small": (device.vgg_encoder, (1, 1, 16, 16), device.TRAINING, 1.15)}
    monkeypatch.setattr(device, "NETWORKS", small)
    monkeypatch.setattr(device, "EFFORT", Effort(3, 0))
    results, _ = measured("--targets", "--filter", "dpcpp")
    *ops, (cpu, dpcpp) = (
        [result["seconds"] for result in case["results"].values()] for case in results["cases"]
    )
    assert [goal["measured"] for goal in results["targets"]] == [*(b - a for a, b in ops), cpu / dpcpp]
    assert [goal["target"] for goal in results["targets"]] == [1e-6] * len(device.OPS) + [1.15]


def test_a_device_that_is_refused_leaves_its_reason(measured, monkeypatch):
    monkeypatch.setattr("torch.__version__", "2.8.0")
    results, _ = measured("--targets", "--filter", "dpcpp")
    assert [(goal["met"], "needs torch" in goal["note"]) for goal in results["targets"]] == [(None, True)] * 2
