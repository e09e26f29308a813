import pytest

import dnnl_ops
from dnnl_ops.comparison import contest, isolation
from dnnl_ops.measure import timing


@pytest.fixture(autouse=True)
def short_race(monkeypatch):
    monkeypatch.setattr(contest, "EFFORT", contest.EFFORT._replace(seconds=-1))
    monkeypatch.setattr(timing, "SAMPLE_SECONDS", 1e-9)


@pytest.fixture
def no_optimize(monkeypatch):
    """For tests of something else: capturing a model takes seconds."""
    monkeypatch.setattr(dnnl_ops, "optimize", lambda model: isolation.copied(model, {}), raising=False)
    yield
    monkeypatch.undo()
    vars(dnnl_ops).pop("optimize", None)
