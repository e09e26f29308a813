"""torch's private names that the benchmark needs."""

import os
from contextlib import AbstractContextManager
from typing import Any


def inductor_settings(*, freezing: bool) -> AbstractContextManager[Any]:
    """Inductor's settings while a contestant compiles, for any backend that ends in Inductor.

    Freezing has no public switch that Dynamo sees too, as it must to treat weights as constants.
    """
    from torch._inductor import config

    return config.patch(freezing=freezing)


def keep_compile_workers_off() -> None:
    """Inductor starts worker processes if it finds Triton, and they would run beside the timing."""
    os.environ.setdefault("TORCH_WARM_POOL", "0")
