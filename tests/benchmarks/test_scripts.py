"""The scripts of benchmarks/, on small inputs."""

import copy
import json
from functools import partial
from pathlib import Path

import pytest
import torch
import typer

import dnnl_ops

X = "\N{MULTIPLICATION SIGN}"


def cells(printed, first):
    (line,) = [line for line in printed.splitlines() if line.startswith(f"| {first} |")]
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_repeated_runs_give_the_median_and_range_of_their_means(script, capsys):
    stored = json.loads((Path(__file__).parents[1] / "released" / "results-0.1.json").read_text())
    runs = [copy.deepcopy(stored) for _ in range(3)]
    for run, stock in zip(runs, (8, 2, 4), strict=True):
        for case, ours in zip(run["cases"], (0.25, 4), strict=True):
            case["results"] = {
                "stock": {"role": "stock", "samples": [stock]},
                "dnnl-ops": {"role": "ours", "samples": [ours]},
                "rival": {"role": "peer", "samples": [1] if ours < 1 else []},
            }
    script("repeat").show(runs)
    ours, peers = capsys.readouterr().out.split("The peers")
    assert cells(ours, "pooling") == [
        *("nchw", "2", f"4.00{X} (2.00 to 8.00)", f"1.00{X}, head"),
        *(f"2.00{X} (1.41 to 2.83)", f"1.00{X}, head"),
    ]
    assert cells(peers, "pooling") == ["nchw", f"4.00{X} (1 of 2)"]


def test_a_range_names_a_unit_that_is_not_the_medians(script):
    tables = script("tables")
    assert tables.ranged([0.0009, 0.0011, 0.0012], tables.duration) == "1.10 ms (900 \N{MICRO SIGN}s to 1.20)"
    assert tables.ranged([2, None]) == ""


def test_jobs_run_in_a_plain_and_a_patched_process(script, monkeypatch, capsys):
    jobs = script("jobs")
    pool = "lambda x=torch.randn(1, 8, 64, 64): {'y': torch.nn.functional.max_pool2d(x, 3, 1)}"
    for name, source in {
        "pool": pool,
        "pool-random": "lambda: {'y': torch.tensor(1.0 + torch.seed())}",
    }.items():
        source = source.replace("torch", "__import__('torch')")
        monkeypatch.setitem(jobs.JOBS, name, (partial(eval, source), 1e9))
    monkeypatch.setitem(jobs.JOBS, "pool-broken", (partial(int, "x"), 1))
    with pytest.raises(
        SystemExit, match=r"FAILED pool-random: .* differs by .*\nFAILED pool-broken: ValueError"
    ):
        jobs.main(["pool"], threads=1, rounds=3, profile=True)
    printed = capsys.readouterr().out
    assert cells(printed, "pool")[-1] == "0e+00"
    assert "Short of the target: pool" in printed
    assert cells(printed, "elsewhere")
    assert "aten::max_pool2d" not in printed


def test_the_sweep_draws_the_same_valid_calls_from_a_seed(script):
    sweep = script("speed_sweep")
    families = list(script("random_calls").FAMILIES)
    calls, again = (
        [str(next(drawn)[2]) for _ in range(200)]
        for drawn in (sweep.drawn(families, 1, 0, ""), sweep.drawn(families, 1, 0, ""))
    )
    assert calls == again
    assert len(set(calls)) == 200
    for call in calls:
        compile(call, "call", "exec")


@pytest.mark.parametrize(
    ("spoil", "heading"),
    [
        (lambda y: y + 1, "Wrong or failed: 1"),
        (lambda y: y * torch.ones(2**24)[0], "More memory than stock and scratch: 1"),
        (lambda y: y + 0 * sum(range(10**6)), "Slower than promised: 1"),
    ],
    ids=["answer", "memory", "time"],
)
def test_the_sweep_finds_each_kind_of_fault(script, monkeypatch, capsys, spoil, heading):
    sweep, calls = script("speed_sweep"), script("random_calls")
    call = calls.Call("avg_pool2d", {"x": "torch.randn(1, 8, 64, 64)"}, {"kernel_size": 2}, 2**20)
    monkeypatch.setattr(calls, "draw", lambda *_: call)
    ours = dnnl_ops.functional.avg_pool2d
    monkeypatch.setattr(
        dnnl_ops.functional, "avg_pool2d", lambda *args, **kwargs: spoil(ours(*args, **kwargs))
    )
    with pytest.raises(typer.Exit):
        sweep.main(count=1, threads=1)
    assert heading in capsys.readouterr().out
