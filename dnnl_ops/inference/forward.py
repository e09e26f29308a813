"""The `forward` of an optimised module: its captured graph where that is safe, and otherwise its own."""

from functools import WRAPPER_ASSIGNMENTS, update_wrapper
from time import perf_counter
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from dnnl_ops.inference.capture import encoders
from dnnl_ops.inference.capture.cache import Captures, this_thread
from dnnl_ops.inference.config import Config
from dnnl_ops.native import Declined
from dnnl_ops.routing import report, settings
from dnnl_ops.torch_private.eager import uncompiled
from dnnl_ops.torch_private.modules import is_observed

_COMPOSITES = (
    nn.Sequential,
    nn.MultiheadAttention,
    nn.Transformer,
    nn.TransformerEncoder,
    nn.TransformerDecoder,
)
_COMPOSITES += (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)  # type: ignore[assignment]


class FastForward:
    """Every module with a forward of its own has one, so a model that is not captured whole is in parts."""

    @classmethod
    def install(cls, module: nn.Module, config: Config, is_whole: bool) -> None:
        if isinstance(vars(module).get("forward"), cls):
            del vars(module)["forward"]
        # A lone layer would spend its gain on changing layouts, unless it is a linear one in less precision.
        is_layer = type(module).__module__.startswith(("torch.nn.modules.", "torch.ao.")) and not isinstance(
            module, _COMPOSITES
        )
        is_layer &= not (is_whole and isinstance(module, nn.Linear) and config != Config())
        if not (is_layer or "forward" in vars(module) or isinstance(module, torch.jit.ScriptModule)):
            vars(module)["forward"] = cls(module, config.stored())

    def __init__(self, module: nn.Module, config: dict[str, Any] | None = None) -> None:
        original = MethodType(type(module).forward, module)
        update_wrapper(self, original, (*WRAPPER_ASSIGNMENTS, "__code__"), ())  # `export` reads it.
        self._config = Config.restore(config)
        self._module, self._captures = module, Captures(module, self._config.precision)

    def __reduce__(self) -> Any:
        """Copies and pickles hold no plans, which have no portable form. They capture again."""
        return FastForward, (self._module, self._config.stored())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self._module
        if torch.compiler.is_compiling():
            return encoders.traced_forward(module, *args, **kwargs)
        result, why = self._try(args, kwargs)
        if why is None:
            return result
        outer, this_thread.outer = this_thread.outer, why
        start = perf_counter() - report.this_thread.seconds
        try:
            return type(module).forward(module, *args, **kwargs)
        finally:
            this_thread.outer = outer
            if report.open_reports and why.args:
                self._report(str(why), (*args, *kwargs.values()), start)

    @uncompiled
    def _try(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Declined | None]:
        """The result, or why there is none."""
        if is_observed():
            self._captures.release()
            return None, Declined()
        try:
            if not settings.auto_dnnl:
                raise Declined("auto_dnnl is switched off: call enable_auto_dnnl()")
            return self._captures.run(args, kwargs), None
        except Declined as why:
            if self._module.training or torch.is_grad_enabled():
                self._captures.release()
            return None, type(why)(*why.args)

    def _report(self, reason: str, values: tuple[Any, ...], start: float) -> None:
        """The module's row has the time that no other row accounts for."""
        first: Any = next((x for x in values if type(x) is Tensor and not x.is_nested), None)
        shape, dtype = ((), None) if first is None else (tuple(first.shape), first.dtype)
        seconds = max(perf_counter() - report.this_thread.seconds - start, 0)
        report.add((type(self._module).__name__, "forward", shape, dtype, "stock", reason), seconds)
