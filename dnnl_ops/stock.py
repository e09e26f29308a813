"""Where pickles find PyTorch's own functions, if release 0.1 or 0.2 wrote them under the patch."""

from collections.abc import Callable
from typing import Any

from dnnl_ops.engines.stock import FUNCTIONS


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return FUNCTIONS[name]
