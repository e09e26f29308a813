import importlib
from pathlib import Path

import pytest

from dnnl_ops.measure import timing


@pytest.fixture
def script(monkeypatch):
    """Imports a module of benchmarks/, as running a script there does."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setattr(timing, "SAMPLE_SECONDS", 1e-5)
    return importlib.import_module
