import copy

import pytest

import dnnl_ops
from dnnl_ops.comparison import contest


@pytest.fixture(autouse=True)
def short_race(monkeypatch):
    monkeypatch.setattr(contest, "TIMING_SECONDS", 1e-9)
    monkeypatch.setattr(contest, "SAMPLE_SECONDS", 0)


@pytest.fixture
def no_optimize(monkeypatch):
    """For tests of something else: capturing a model takes seconds."""
    monkeypatch.setattr(dnnl_ops, "optimize", copy.deepcopy, raising=False)
    yield
    monkeypatch.undo()
    vars(dnnl_ops).pop("optimize", None)
