"""Where pickles find PyTorch's own functions, if they were written while the patch held those names."""

from collections.abc import Callable
from typing import Any

from dnnl_ops.engines.stock import FUNCTIONS


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return FUNCTIONS[name]
