import os
import sys
from functools import partial

import pytest
import torch

from dnnl_ops.bench.case import LAYOUTS, Case, Outcome
from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.peers import ipex, onnx_calls, opencv, runtimes
from dnnl_ops.bench.reference import Reference
from dnnl_ops.bench.worker import Worker
from dnnl_ops.bench.workloads import Workload
from dnnl_ops.measure.timing import Contestant

ONNX_RUNTIME, OPENVINO = (partial(onnx_calls.prepare, name) for name in runtimes.RUNTIMES)
IMAGE = (2, 3, 12, 18)
CALLS = [
    ("max_pool2d", IMAGE, {"kernel_size": [3, 2], "stride": 2, "padding": [1, 0], "ceil_mode": True}),
    ("max_pool2d", IMAGE, {"kernel_size": 2, "dilation": 2, "return_indices": True}),
    ("max_pool3d", (1, 2, 4, 6, 8), {"kernel_size": 2}),
    ("avg_pool2d", IMAGE, {"kernel_size": 3, "stride": 1, "padding": 1}),
    ("avg_pool2d", IMAGE, {"kernel_size": 3, "padding": 1, "count_include_pad": False}),
    ("adaptive_avg_pool2d", IMAGE, {"output_size": 1}),
    ("adaptive_avg_pool2d", IMAGE, {"output_size": [None, None]}),
    ("adaptive_max_pool2d", IMAGE, {"output_size": [4, 2]}),
    ("pad", IMAGE, {"pad": [1, 2, 3, 4], "mode": "reflect"}),
    ("conv2d", IMAGE, {"weight": {"shape": [6, 1, 3, 2]}, "bias": {"shape": [6]}, "stride": 2, "groups": 3}),
    ("interpolate", IMAGE, {"size": [7, 31], "mode": "bilinear", "align_corners": True}),
]
GRID = {"shape": [2, 5, 7, 2], "values": "rotation"}
IMAGE_CALLS = [
    ("pad", IMAGE, {"pad": [1, 2, 3, 4], "mode": "replicate"}),
    ("pad", IMAGE, {"pad": [1, 2, 3, 4], "mode": "circular"}),
    ("conv2d", IMAGE, {"weight": {"shape": [3, 1, 3, 5], "values": "gaussian"}, "groups": 3}),
    (
        "conv2d",
        IMAGE,
        {"weight": {"shape": [3, 1, 2, 2], "values": [[1, 2], [3, 5]]}, "padding": "same", "groups": 3},
    ),
    ("conv3d", (1, 2, 3, 8, 9), {"weight": {"shape": [2, 1, 1, 5, 1], "values": "gaussian"}, "groups": 2}),
    ("interpolate", IMAGE, {"scale_factor": 2}),
    ("interpolate", IMAGE, {"size": [7, 31], "mode": "bilinear"}),
    ("interpolate", IMAGE, {"scale_factor": 1.5, "mode": "bicubic"}),
    ("grid_sample", IMAGE, {"grid": GRID, "align_corners": False}),
    ("grid_sample", IMAGE, {"grid": GRID, "align_corners": True, "padding_mode": "reflection"}),
]


@pytest.fixture
def installed():
    """Looked up, and not imported: only the benchmark imports them with their telemetry off."""
    if any(runtimes.find_spec(name) is None for name in ("onnx", "onnxruntime", "openvino", "cv2")):
        pytest.skip("needs the peers extra")


def check(runtime, case):
    tensors = case.tensors()
    Reference(case.workload, tensors).check_peer(Outcome.of(runtime(case, tensors).result()))


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("dnnl_ops.measure.timing.wait_for_idle_threads", lambda: None)


@pytest.mark.parametrize("runtime", [ONNX_RUNTIME, OPENVINO])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_runtimes_compute_the_same_thing(installed, runtime, layout, call):
    check(runtime, Case(Workload("case", *call), layout))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("call", IMAGE_CALLS, ids=lambda call: call[0])
def test_opencv_and_onnx_compute_the_same_images(installed, layout, call):
    for peer in (opencv.prepare, ONNX_RUNTIME):
        check(peer, Case(Workload("case", *call), layout))


def test_opencv_gives_each_output_channel_its_own_filter_and_bias(installed):
    kwargs = {"weight": {"shape": [6, 1, 3, 2]}, "bias": {"shape": [6]}, "padding": [1, 0], "groups": 3}
    workload = Workload("case", "conv2d", IMAGE, kwargs)
    check(opencv.prepare, Case(workload))
    with pytest.raises(CannotRun, match="one filter for all channels"):
        check(opencv.prepare, Case(workload, LAYOUTS[1]))


@pytest.mark.parametrize(
    "call",
    [
        ("interpolate", IMAGE, {"size": [5, 7], "mode": "bilinear", "antialias": True}),
        ("interpolate", IMAGE, {"size": [5, 7], "mode": "bicubic", "antialias": True}),
        ("interpolate", IMAGE, {"size": [5, 7], "mode": "nearest-exact"}),
        ("affine_grid", (2, 2, 3), {"size": list(IMAGE), "align_corners": False}),
    ],
    ids=lambda call: call[0],
)
def test_onnx_has_what_opencv_lacks(installed, call):
    check(ONNX_RUNTIME, Case(Workload("case", *call)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("kind", "more"), [("avg", {}), ("max", {}), ("max", {"return_indices": True})])
def test_only_openvino_has_uneven_windows(installed, layout, kind, more):
    case = Case(Workload("case", f"adaptive_{kind}_pool2d", IMAGE, {"output_size": 5} | more), layout)
    check(OPENVINO, case)
    with pytest.raises(CannotRun, match="uneven"):
        check(ONNX_RUNTIME, case)


def test_all_peers_and_the_floor_with_telemetry_off(installed, measured, workload_file, tmp_path):
    options = ("--peers", "--filter", "stem", "--layout", "nchw", "--plot", tmp_path / "plot.png")
    results, printed = measured("--workloads", workload_file(), *options)
    timed = {name for name, result in results["cases"][0]["results"].items() if result["seconds"]}
    assert timed == {
        "stock",
        "dnnl-ops",
        "inductor",
        "mkldnn",
        "onnxruntime",
        "openvino",
        "floor",
        *ipex.contestants(),
    }
    assert "filters" in results["cases"][0]["results"]["opencv"]["note"]
    assert {"onnxruntime", "openvino"} <= results["versions"].keys()
    assert "dnnl-ops over best peer" in printed
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert not [name for name in sys.modules if name.startswith("openvino_telemetry.")]
    assert "intel_extension_for_pytorch" not in sys.modules


def test_a_peer_that_cannot_run_says_why(measured, workload_file, monkeypatch):
    monkeypatch.setattr(runtimes, "find_spec", lambda name: None if name == "openvino" else name)
    monkeypatch.setenv("CXX", "no-such-compiler")
    chosen = [f"--contestant={name}" for name in ("inductor", "onnxruntime", "openvino", "floor")]
    results, printed = measured(
        "--workloads", workload_file(), "--filter", "trend", "--peers", "--backward", *chosen
    )
    found = results["cases"][0]["results"]
    assert list(found) == ["stock", "inductor", "onnxruntime", "openvino", "floor"]
    assert (found["onnxruntime"]["seconds"], found["onnxruntime"]["note"]) == (None, "has no backward")
    assert found["floor"]["seconds"] > 0
    assert "n/a" in printed
    assert "no-such-compiler was not found" in printed
    assert "openvino not installed" in printed


def test_ipex_is_never_started_on_another_torch(monkeypatch):
    monkeypatch.setattr(ipex.metadata, "version", lambda _: "2.1.0")
    monkeypatch.delattr(ipex, "_worker")
    with pytest.raises(CannotRun, match=r"needs torch 2\.1, not"):
        ipex.prepare(ipex.EAGER, None)


def test_a_worker_hosts_a_contestant_and_its_failures_become_notes():
    torch.set_num_threads(3)
    worker = Worker()
    try:
        assert worker.call(os.getpid) != os.getpid()
        assert worker.call(os.write, 1, b"noise") == 5
        guest = worker.host("guest", partial(Contestant, torch.get_num_threads))
        assert guest.result() == 3
        assert guest.sample(1e-4) > 0
        with pytest.raises(CannotRun, match="ValueError: invalid literal"):
            worker.call(int, "x")
        with pytest.raises(CannotRun, match="ended with status 127"):
            worker.call(os._exit, 127)
    finally:
        worker.close()
