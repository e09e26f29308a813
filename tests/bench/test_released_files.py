"""Release 0.1's workload file still runs, and a reader of its results file can read today's."""

import json
from pathlib import Path

from dnnl_ops.bench.workload_file import load

RELEASED = Path(__file__).parents[1] / "released"
WORKLOADS = RELEASED / "workloads-0.1.json"


def keys_and_types(value, path=""):
    """Any value may be null."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in keys_and_types(item, f"{path}/{key}")}
    if isinstance(value, list):
        return {(path, list)}.union(*(keys_and_types(item, f"{path}[]") for item in value))
    return {(path, type(value)), (path, type(None))}


def test_the_stored_workloads_open_whole():
    entries = [
        {"name": w.name, "op": w.op, "shape": list(w.shape), "kwargs": w.kwargs} for w in load(WORKLOADS)
    ]
    assert entries == json.loads(WORKLOADS.read_text())


def test_the_same_run_writes_every_key_of_the_stored_results(measured, monkeypatch):
    stored = json.loads((RELEASED / "results-0.1.json").read_text())
    monkeypatch.chdir(RELEASED)
    results, _ = measured("--workloads", WORKLOADS.name, "--layout", "nchw", "--threads", 1)

    assert results["format_version"] == stored["format_version"]
    assert stored["settings"].items() <= results["settings"].items()
    assert keys_and_types(stored) <= keys_and_types(results)
    for new, old in zip(results["cases"], stored["cases"], strict=True):
        assert new | {"results": list(new["results"])} == old | {"results": list(old["results"])}
    (line,) = results["summary"]
    assert (line["contestant"], line["over"], line["cases"]) == ("dnnl-ops", "stock", 2)
