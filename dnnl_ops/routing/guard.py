"""The one guard that keeps a call from being routed twice.

PyTorch's own functions call each other, and the kernels that we may have put in its dispatcher. So a call
that has been given to stock can pass an entrance again, and must go straight through.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class _Call(threading.local):
    routed = False


this_call = _Call()


def to_stock(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> Any:
    before = this_call.routed
    try:
        this_call.routed = True
        return function(*args, **kwargs) if kwargs else function(*args)
    finally:
        this_call.routed = before
