"""`dnnl-ops bench`: check each result against stock torch, then time it."""

from pathlib import Path

from dnnl_ops.bench.text import plain

# The wheel holds benchmarks/targets as our subpackage `targets`. A checkout finds it in its own place.
if (_benchmarks := Path(__file__).parents[2] / "benchmarks").with_name("pyproject.toml").exists():
    __path__.append(str(_benchmarks))


class BenchError(Exception):
    """A run that cannot go on, with a message for the user."""

    def __str__(self) -> str:
        return plain(super().__str__(), 2000)  # It may quote a user's file, or torch quoting one.
