"""torch's private names that the benchmark needs."""

from contextlib import AbstractContextManager
from typing import Any


def inductor_settings(*, freezing: bool) -> AbstractContextManager[Any]:
    """Inductor's settings while a contestant compiles, for any backend that ends in Inductor.

    Freezing has no public switch that Dynamo sees too, as it must to treat weights as constants. With more
    than one compile thread, Inductor may start worker processes, which would run beside the timing.
    """
    from torch._inductor import config

    return config.patch(freezing=freezing, compile_threads=1)
