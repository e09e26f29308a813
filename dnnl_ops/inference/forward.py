"""The `forward` of an optimised module: its captured graph where that is safe, and otherwise its own."""

from functools import WRAPPER_ASSIGNMENTS, update_wrapper
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from dnnl_ops.inference.capture import Capture
from dnnl_ops.native import Declined
from dnnl_ops.routing import report, settings
from dnnl_ops.torch_private.eager import uncompiled
from dnnl_ops.torch_private.modules import is_observed

_CONSTANTS = frozenset((type(None), bool, int, float, str, torch.dtype, torch.device, torch.Size))


class FastForward:
    """Every module with a forward of its own has one, so a model that is not captured whole is in parts."""

    @classmethod
    def install(cls, module: nn.Module) -> None:
        # A lone layer would spend its gain on changing layouts.
        is_layer = type(module).__module__.startswith("torch.nn.modules.") and not isinstance(
            module, nn.Sequential
        )
        if not (is_layer or "forward" in vars(module) or isinstance(module, torch.jit.ScriptModule)):
            vars(module)["forward"] = cls(module)

    def __init__(self, module: nn.Module) -> None:
        self._original = MethodType(type(module).forward, module)
        update_wrapper(self, self._original, (*WRAPPER_ASSIGNMENTS, "__code__"), ())  # `export` reads it.
        self._module = module
        self._capture = Capture(module)

    def __reduce__(self) -> Any:
        """Copies and pickles hold the module alone, and capture again: plans have no portable form."""
        return FastForward, (self._module,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._original(*args, **kwargs)
        result = self._try(args, kwargs)
        return self._original(*args, **kwargs) if result is NotImplemented else result

    @uncompiled
    def _try(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._module.training or is_observed():
            return NotImplemented
        try:
            if not settings.auto_dnnl:
                raise Declined("auto_dnnl is switched off: call enable_auto_dnnl()")
            return self._capture.run((_kind(args), _kind(kwargs) if kwargs else ()), args, kwargs)
        except Declined as why:
            if report.open_reports:
                first: Any = next((x for x in (*args, *kwargs.values()) if type(x) is Tensor), None)
                shape, dtype = ((), None) if first is None or first.is_nested else (first.shape, first.dtype)
                report.add(
                    (type(self._module).__name__, "forward", tuple(shape), dtype, "stock", str(why)), 0
                )
            return NotImplemented


def _kind(value: Any) -> Any:
    """What a forward's fate may depend on, short of sizes and numbers."""
    kind = type(value)
    if kind is Tensor:
        if not value.is_cpu or value.layout is not torch.strided or value.is_nested:
            raise Declined("an argument is not a dense tensor on the CPU")
        if value.requires_grad and torch.is_grad_enabled():
            raise Declined("an argument needs a gradient")
        return value.ndim, value.dtype
    if kind is tuple or kind is list:
        return tuple(map(_kind, value))
    if kind is dict:
        return tuple(zip(value, map(_kind, value.values()), strict=True))
    if kind in _CONSTANTS:
        return value if kind is bool else kind
    raise Declined(f"an argument is a {kind.__name__}")
