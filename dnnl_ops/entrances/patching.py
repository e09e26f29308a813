"""patch() and unpatch()."""

import threading
from collections.abc import Callable
from types import FunctionType

import torch.nn.functional

from dnnl_ops import functional
from dnnl_ops.engines import stock
from dnnl_ops.entrances import aten
from dnnl_ops.entrances.standin import StandIn
from dnnl_ops.routing import settings
from dnnl_ops.versions import require_torch

_STAND_INS = {
    name: StandIn(getattr(functional, name), original) for name, original in stock.FUNCTIONS.items()
}


def _patch_functional(on: bool) -> None:
    for name, original in stock.FUNCTIONS.items():
        setattr(torch.nn.functional, name, _STAND_INS[name] if on else original)
        if isinstance(original, FunctionType):  # A model that kept the original must still pickle.
            original.__module__ = "dnnl_ops.stock" if on else torch.nn.functional.__name__


def _patch_aten(on: bool) -> None:
    if on:
        require_torch('patch(level="aten")')
        aten.install("CPU")
    else:
        aten.remove("CPU")


_LEVELS: dict[str, Callable[[bool], None]] = {"functional": _patch_functional, "aten": _patch_aten}
_active: set[str] = set()
_lock = threading.RLock()


def _set_levels(levels: set[str]) -> None:
    with _lock:
        for level in sorted(_active ^ levels):
            _LEVELS[level](level in levels)
            _active.symmetric_difference_update({level})


class _Patch:
    def __init__(self, before: set[str]) -> None:
        self._before = before

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _set_levels(self._before)


def patch(level: str = "functional") -> _Patch:
    """Send torch's pooling here, until unpatch() or the end of a `with` block.

    "functional" replaces the functions in torch.nn.functional. "aten" replaces the CPU kernels, which also
    covers early imports and scripted, traced and exported models. Patching again changes nothing.
    """
    settings.one_of("level", level, tuple(_LEVELS))
    with _lock:
        before = set(_active)
        _set_levels(before | {level})
    return _Patch(before)


def unpatch() -> None:
    """Undo the patch, at both levels."""
    _set_levels(set())
