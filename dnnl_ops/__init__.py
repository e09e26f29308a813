"""Faster inference and training on CPUs for PyTorch, with its own answers.

The names below load on first use, so importing the package patches, registers and builds nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dnnl_ops import forks  # noqa: F401 (a fork may come before our first call, and after torch's)

if TYPE_CHECKING:
    from dnnl_ops import functional, passes
    from dnnl_ops.allocator import keep_memory
    from dnnl_ops.comparison import compare
    from dnnl_ops.dpcpp import device
    from dnnl_ops.entrances.patching import patch, unpatch
    from dnnl_ops.inference.optimize import optimize
    from dnnl_ops.routing.report import record
    from dnnl_ops.routing.settings import disable_auto_dnnl, enable_auto_dnnl, get_auto_dnnl, options

__version__ = "0.3.0"
__all__ = [
    "compare",
    "device",
    "disable_auto_dnnl",
    "enable_auto_dnnl",
    "functional",
    "get_auto_dnnl",
    "keep_memory",
    "optimize",
    "options",
    "passes",
    "patch",
    "record",
    "unpatch",
]

_HOMES = {
    "compare": "comparison",
    "device": "dpcpp",
    "disable_auto_dnnl": "routing.settings",
    "enable_auto_dnnl": "routing.settings",
    "get_auto_dnnl": "routing.settings",
    "keep_memory": "allocator",
    "optimize": "inference.optimize",
    "options": "routing.settings",
    "patch": "entrances.patching",
    "record": "routing.report",
    "unpatch": "entrances.patching",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in ("functional", "optimize", "patch", "unpatch"):
        from dnnl_ops.selfcheck import STOCK, passes

        if not passes(name):
            return STOCK.get(name) or import_module("torch.nn.functional")
    module = import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
