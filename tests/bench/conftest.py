import json

import pytest
import typer
from typer.testing import CliRunner

from dnnl_ops.bench.command import bench as bench_command
from dnnl_ops.measure import timing

SMALL = [
    {"name": "stem", "op": "max_pool2d", "shape": [1, 8, 32, 32], "kwargs": {"kernel_size": 3, "stride": 2}},
    {"name": "trend", "op": "avg_pool1d", "shape": [2, 8, 64], "kwargs": {"kernel_size": 5}},
]


@pytest.fixture(autouse=True)
def short_samples(monkeypatch):
    monkeypatch.setattr(timing, "SAMPLE_SECONDS", 1e-5)


@pytest.fixture
def workload_file(tmp_path):
    """Writes entries to a file, and returns its path."""

    def write(entries=SMALL):
        path = tmp_path / "workloads.json"
        path.write_text(json.dumps(entries))
        return path

    return write


@pytest.fixture
def bench():
    """Runs the command in this process. An exception that escapes it fails the test."""
    app = typer.Typer()
    app.command()(bench_command)

    def run(*arguments, charset="utf-8"):
        return CliRunner(charset=charset).invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture
def measured(bench, tmp_path):
    """Runs the command, which must succeed, and returns its results file and what it printed."""

    def run(*arguments):
        result = bench(*arguments, "--json", tmp_path / "results.json")
        assert result.exit_code == 0, result.output
        return json.loads((tmp_path / "results.json").read_text()), result.stdout

    return run
