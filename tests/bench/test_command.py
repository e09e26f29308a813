import signal
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from dnnl_ops.bench import calls, memory
from dnnl_ops.bench.case import Case
from dnnl_ops.measure.timing import Contestant

ENGINES = ("simd", "onednn")


def test_prints_and_saves_times_engines_and_the_machine(measured, workload_file, device):
    before = F.max_pool2d
    options = ("--device", device.type, "--engine", "simd", "--threads", 1)
    results, printed = measured("--workloads", workload_file(), *options)

    assert F.max_pool2d is before
    assert results["format_version"] == 1
    assert results["versions"]["torch"] == torch.__version__
    assert results["settings"]["threads"] == 1
    cases = [(case["name"], case["layout"], case["direction"]) for case in results["cases"]]
    assert cases == [
        ("stem", "nchw", "forward"),
        ("trend", "nchw", "forward"),
        ("stem", "channels_last", "forward"),
    ]
    for case in results["cases"]:
        stock, ours = case["results"]["stock"], case["results"]["dnnl-ops"]
        assert ours["engine"] == "simd"
        assert ours["speedup"] == stock["seconds"] / ours["seconds"]
    assert [(line["layout"], line["cases"]) for line in results["summary"]] == [
        ("nchw", 2),
        ("channels_last", 1),
    ]
    for expected in (results["cpu"], torch.__version__, "speed-up", "±", "simd", "geometric mean"):
        assert expected in printed


def test_engines_side_by_side_with_backward(measured, workload_file):
    options = ("--engine", "simd", "--engine", "onednn", "--backward", "--layout", "channels_last")
    results, _ = measured("--workloads", workload_file(), *options)
    (case,) = results["cases"]
    assert case["direction"] == "forward+backward"
    assert [case["results"][f"dnnl-ops-{engine}"]["engine"] for engine in ENGINES] == list(ENGINES)


def test_filter_matches_built_in_names_and_ops_and_dtype_is_used(measured):
    options = ("--filter", "LENET-TINY", "--filter", "avg_pool1d", "--layout", "nchw", "--dtype", "bfloat16")
    results, _ = measured(*options)
    cases = [(case["name"], case["dtype"]) for case in results["cases"]]
    assert cases == [("lenet-tiny", "bfloat16"), ("autoformer-trend", "bfloat16")]


def test_each_family_has_its_own_mean_and_can_be_chosen(measured, workload_file):
    image = {"shape": [1, 2, 8, 8], "kwargs": {"kernel_size": 2}}
    entries = [
        image | {"name": "max", "op": "max_pool2d"},
        image | {"name": "bytes", "op": "max_pool2d", "dtype": "quint8"},
        image | {"name": "blur", "op": "conv2d", "kwargs": {"weight": {"shape": [2, 1, 3, 3]}, "groups": 2}},
        image | {"name": "zoom", "op": "interpolate", "kwargs": {"scale_factor": 1.5, "mode": "bilinear"}},
    ]
    options = ("--workloads", workload_file(entries), "--layout", "nchw")
    results, printed = measured(*options)
    means = {line["family"]: line["geometric_mean"] for line in results["families"]}
    assert list(means) == ["pooling", "quantized pooling", "filters", "resampling"]
    speedups = [case["results"]["dnnl-ops"]["speedup"] for case in results["cases"]]
    assert list(means.values()) == pytest.approx(speedups)
    assert "filters, nchw, forward" in printed

    results, _ = measured(*options, "--family", "pooling", "--family", "resampling", "--backward")
    assert [case["name"] for case in results["cases"]] == ["max", "zoom"]


def test_a_declined_call_shows_stock_and_the_reason(measured, workload_file):
    entry = {"name": "edge", "op": "pad", "shape": [1, 2, 9], "kwargs": {"pad": [1, 1], "mode": "reflect"}}
    results, printed = measured("--workloads", workload_file([entry]), "--engine", "onednn")
    ours = results["cases"][0]["results"]["dnnl-ops"]
    assert ours["engine"] == "stock"
    assert "oneDNN" in ours["note"]
    assert ours["note"] in printed


def test_names_stay_text_in_tables_and_plots(measured, workload_file, tmp_path):
    pytest.importorskip("matplotlib")
    name = r"[/bold] :smile: $\nonsense$ <&> " + "long" * 30
    entry = {"name": name, "op": "avg_pool1d", "shape": [1, 2, 9], "kwargs": {"kernel_size": 2}}
    _, printed = measured("--workloads", workload_file([entry]), "--plot", tmp_path / "plot.svg")
    assert any(line.startswith(name[:100]) for line in printed.splitlines())
    assert r"$\nonsense$ &lt;&amp;&gt;" in (tmp_path / "plot.svg").read_text()


def test_prints_in_an_ascii_locale(bench, workload_file):
    entry = {"name": "größe", "op": "avg_pool1d", "shape": [1, 2, 9], "kwargs": {"kernel_size": 2}}
    result = bench("--workloads", workload_file([entry]), charset="ascii")
    assert result.exit_code == 0
    assert r"gr\xf6\xdfe" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--filter", "nothing"], "'nothing' matches nothing; there are resnet-stem-b1"),
        (["--filter", "m5", "--layout", "channels_last"], "channels_last layout"),
        (["--contestant", "openvino"], "no contestant 'openvino'"),
        (["--models", "--backward"], "cannot be used with --backward"),
        (["--plot", "plot.txt"], "must end in"),
        (["--json", "missing/results.json"], "there is no directory"),
        (["--json", "."], "it is a directory"),
        (["--workloads", "workloads.json", "--json", "workloads.json"], "will not overwrite"),
    ],
)
def test_refuses_before_it_measures(bench, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = bench(*arguments)
    assert result.exit_code == 1
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    "huge",
    [
        {"op": "max_pool2d", "shape": [4096, 4096, 4096, 4096], "kwargs": {"kernel_size": 2}},
        {"op": "adaptive_avg_pool2d", "shape": [1, 1, 4, 4], "kwargs": {"output_size": 10**7}},
    ],
    ids=["input", "output"],
)
def test_refuses_what_memory_cannot_hold_before_any_tensor_is_made(bench, workload_file, monkeypatch, huge):
    monkeypatch.delattr(Case, "tensors")
    small = {"name": "small", "op": "max_pool1d", "shape": [1, 1, 4], "kwargs": {"kernel_size": 2}}
    result = bench("--workloads", workload_file([small, {"name": "huge"} | huge]))
    assert result.exit_code == 1
    assert "'huge' is too large for memory" in result.stderr


def test_memory_heeds_a_containers_limit(tmp_path, monkeypatch):
    (tmp_path / "limit").write_text("5000\n")
    (tmp_path / "use").write_text("file 3000\nanon 1000\n")
    monkeypatch.setattr(memory, "CONTAINER_FILES", [(tmp_path / "limit", tmp_path / "use", "anon")])
    assert memory.available() == 4000


def test_a_wrong_answer_is_not_timed_and_keeps_the_old_results(bench, workload_file, tmp_path, monkeypatch):
    seen = []

    def off_by_one(case, tensors, **_):
        return Contestant(lambda: seen.append(case) or case.function(tensors.input) + 1)

    monkeypatch.setattr(calls, "ours", off_by_one)
    (tmp_path / "old.json").write_text("old")
    result = bench("--workloads", workload_file(), "--filter", "trend", "--json", tmp_path / "old.json")
    assert result.exit_code == 1
    assert "FAILED" in result.stdout
    assert "wrong result: 192 of 192 elements of values differ" in result.stdout
    assert "trend (nchw)" in result.stderr
    assert len(seen) == 1
    assert (tmp_path / "old.json").read_text() == "old"


def test_ctrl_c_ends_cleanly_and_keeps_the_old_results(tmp_path):
    (tmp_path / "old.json").write_text("old")
    command = [sys.executable, "-m", "dnnl_ops", "bench", "--json", tmp_path / "old.json"]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        assert any(line.startswith("[1/") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130
    assert "Traceback" not in said
    assert said.endswith("Interrupted.\n")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.json": "old"}
