import pytest

from dnnl_ops.bench import workload_file
from dnnl_ops.bench.targets import growth
from dnnl_ops.bench.workloads import Workload

SMALL = [
    Workload("stem", "max_pool2d", (1, 8, 32, 32), {"kernel_size": 3}),
    Workload("head", "adaptive_avg_pool2d", (4, 8, 7, 7), {"output_size": 7}),
]
# How many targets each group has on those workloads, and their values.
EXPECTED = {
    "16-bit": [1] * 4,
    "window": [3] * 2,
    "same-size": [1 / 1.05],
    "tiny": [20e-6, 20e-6, 50e-6, 50e-6],
    "first-call": [1e-3] * 2,
    "threads": [1.7] * 2,
    "scaling": [1.2, growth.SCRATCH_BYTES] * 4,
    "aten": [8],
}


@pytest.fixture(autouse=True)
def small_inputs(monkeypatch):
    monkeypatch.setattr(workload_file, "load", lambda: SMALL)
    monkeypatch.setattr(growth, "_cells_past_the_cache", lambda: 128 * 128)
    monkeypatch.setattr(growth, "WINDOW_IMAGE", (1, 1, 64, 64))
    monkeypatch.setattr(growth, "THREADS_IMAGE", (1, 1, 64, 64))


@pytest.mark.parametrize("group", EXPECTED)
def test_each_group_prints_its_figures_beside_their_targets(measured, request, group):
    if group == "aten":
        request.getfixturevalue("recent_torch")
    results, printed = measured("--targets", "--filter", group)
    assert [goal["target"] for goal in results["targets"]] == EXPECTED[group]
    for goal in results["targets"]:
        assert goal["measured"] is not None
        (line,) = [line for line in printed.splitlines() if line.startswith(goal["name"])]
        assert goal["bound"] in line
        assert ("MISSED" not in line) == goal["met"]


def test_the_window_figure_is_the_ratio_of_the_times(measured):
    results, _ = measured("--targets", "--filter", "window")
    for case, goal in zip(results["cases"], results["targets"], strict=True):
        narrow, wide = case["results"]["window 7"], case["results"]["window 63"]
        assert goal["measured"] == wide["seconds"] / narrow["seconds"]
        assert wide["engine"] == "simd"


def test_scaling_says_so_where_memory_is_short(measured, monkeypatch):
    monkeypatch.setattr(growth, "_cells_past_the_cache", lambda: 2**50)
    results, _ = measured("--targets", "--filter", "scaling")
    (goal,) = results["targets"]
    assert goal["met"] is None
    assert "too large for memory" in goal["note"]
