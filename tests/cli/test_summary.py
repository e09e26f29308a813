"""The estimate of `dnnl-ops run --report`, on counts with known times."""

import pytest
import torch

import dnnl_ops
from dnnl_ops import functional
from dnnl_ops.cli import tally as tallies
from dnnl_ops.cli.summary import seconds_saved, summary
from dnnl_ops.cli.tally import Count, Tally
from dnnl_ops.routing.report import open_reports


def count(op, width, engine, calls, seconds, samples=0, sampled_seconds=0.0):
    return Count(op, "forward", (width,), torch.float32, engine, "", calls, seconds, samples, sampled_seconds)


COUNTS = [
    count("max_pool1d", 1, "simd", 10, 1.0, samples=2, sampled_seconds=0.8),  # 4 times as fast
    count("max_pool1d", 2, "simd", 5, 0.5),
    count("max_pool1d", 3, "stock", 1, 0.25),
    count("avg_pool1d", 1, "simd", 1, 0.25),
]


def test_shapes_without_a_sample_gain_as_the_rest_of_their_op():
    assert seconds_saved(COUNTS) == pytest.approx(4.5)


def test_the_summary_gives_the_share_and_labels_the_estimate():
    text = summary(COUNTS, [], 10.0)
    assert "16 of 17 calls" in text and "2.00 s of that (20.0%)" in text
    assert "Estimated time saved: 4.50 s (1.45 times as fast)" in text and "elsewhere" not in text
    assert "time goes elsewhere" in summary(COUNTS, [], 1000.0)


@pytest.fixture
def tally(tmp_path, monkeypatch):
    monkeypatch.setattr("os.register_at_fork", lambda **_: None)
    tally = Tally(str(tmp_path), 0.0, is_child=False)
    yield tally
    open_reports.remove(tally)


def test_sampling_changes_neither_results_nor_counts(tally):
    input = torch.randn(2, 8, 32, 32, requires_grad=True)
    state = torch.get_rng_state()
    with dnnl_ops.options(engine="simd"):
        for _ in range(5):
            functional.max_pool2d(input, 2).sum().backward()
    assert [(c.direction, c.engine, c.calls, c.samples) for c in tally.counts.values()] == [
        ("forward", "simd", 5, 3),
        ("backward", "simd", 5, 3),
    ]
    assert input.grad.sum() == 5 * 2 * 8 * 16 * 16 and torch.equal(state, torch.get_rng_state())


def test_endless_shapes_keep_the_tally_small(tally, monkeypatch):
    monkeypatch.setattr(tallies, "_MOST_KINDS", 3)
    with dnnl_ops.options(engine="simd"):
        for width in range(2, 12):
            functional.avg_pool1d(torch.ones(1, width), 2)
    assert [(c.shape, c.calls) for c in tally.counts.values()] == [
        ((1, 2), 1),
        ((1, 3), 1),
        ((1, 4), 1),
        ((), 7),
    ]
