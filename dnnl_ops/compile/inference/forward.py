"""The `forward` of an optimised module: a fused graph where that is safe, and the class's own otherwise."""

import logging
import threading
from collections.abc import Callable
from functools import WRAPPER_ASSIGNMENTS, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dnnl_ops.compile.inference.fusion import fuse
from dnnl_ops.compile.inference.state import State
from dnnl_ops.compile.inference.tracing import Tracer
from dnnl_ops.torch_private.modules import has_global_hooks, hooks, is_transformed

_MOST_SIGNATURES = 8
_CONSTANTS = (type(None), bool, int, float, str)
_log = logging.getLogger("dnnl_ops.optimize")
# Tracing alters modules for a moment, so only who holds this can be sure that one has changed.
_tracing = threading.RLock()

# How far a signature has come, short of `_Fused`. A suspect runs once as it is, to show that it is stateless.
_SUSPECT, _STATELESS, _UNTRACEABLE = "suspect", "stateless", "untraceable"


class _Fused(NamedTuple):
    run: Callable[..., Any]
    state: State  # what it was made from


class FastForward:
    """Traces on first use, when it is known which arguments are tensors and what the others are."""

    @classmethod
    def install(cls, module: nn.Module) -> None:
        # Between untraced neighbours, a lone layer would spend its gain on changing layouts. Pools need none.
        is_layer = (
            _is_stock(module)
            and not isinstance(module, nn.Sequential)
            and "Pool" not in type(module).__name__
        )
        if not (is_layer or "forward" in vars(module) or isinstance(module, torch.jit.ScriptModule)):
            vars(module)["forward"] = cls(module)

    def __init__(self, module: nn.Module) -> None:
        self._original = MethodType(type(module).forward, module)
        update_wrapper(
            self, self._original, (*WRAPPER_ASSIGNMENTS, "__code__"), ()
        )  # `export` reads the code.
        self._module = module
        self._versions: dict[Any, _Fused | str] = {}

    def __reduce__(self) -> Any:
        """Copies and pickles hold the module alone, and trace again: packed weights have no portable form."""
        return FastForward, (self._module,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or self._module.training or _is_observed():
            return self._original(*args, **kwargs)
        values = (*args, *kwargs.values())
        kinds = tuple(map(_kind, values))
        signature = kinds, tuple(kwargs)
        if None in kinds or (signature not in self._versions and len(self._versions) >= _MOST_SIGNATURES):
            return self._original(*args, **kwargs)
        version = self._versions.get(signature)
        if version is not _UNTRACEABLE and (not isinstance(version, _Fused) or version.state.changed()):
            version = self._update(signature, args, kwargs)
        if version is _SUSPECT:
            return self._watch(signature, args, kwargs)
        if isinstance(version, _Fused):
            tensors = [value for value in values if type(value) is Tensor]
            if not (
                torch.is_grad_enabled() and any(t.requires_grad for t in tensors + version.state.tensors)
            ):
                return version.run(*tensors)
        return self._original(*args, **kwargs)

    def _update(self, signature: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Fused | str:
        with _tracing:
            version = self._versions.get(signature)
            if version is None or version is _STATELESS:
                version = self._trace(args, kwargs, is_stateless=version is _STATELESS)
            elif isinstance(version, _Fused) and version.state.changed():
                version = _SUSPECT
            self._versions[signature] = version
            return version

    def _watch(self, signature: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the original, and note whether that changes the module."""
        with _tracing:
            state = State(self._module.modules())
        result = self._original(*args, **kwargs)
        with _tracing:
            self._versions[signature] = _UNTRACEABLE if state.changed() else _STATELESS
        return result

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_stateless: bool) -> _Fused | str:
        tracer = Tracer(self._module)
        try:
            tracer.trace(args, kwargs)
        except Exception as error:  # The original may well run on tensors, or else raises for itself.
            _log.info("%s is left as it is: %s", type(self._module).__name__, error)
            return _UNTRACEABLE
        opaque = {
            part
            for called in tracer.called
            if any(hooks(part) or not _is_stock(part) for part in called.modules())
            for part in called.modules()
        }
        # A hook or an untraced module may leave behind an attribute that the traced code has read.
        if opaque and not is_stateless and not all(map(_is_stock, tracer.inlined)):
            return _SUSPECT
        state = State(part for part in self._module.modules() if is_stateless or part not in opaque)
        with torch.no_grad():
            fuse(tracer.graph, state.tensors)
        return _Fused(tracer.graph.function(), state)


def _is_stock(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.modules.")


def _is_observed() -> bool:
    """Whether something is watching or changing each op, and expects the model's own."""
    return (
        torch.jit.is_tracing() or torch.is_autocast_enabled("cpu") or is_transformed() or has_global_hooks()
    )


def _kind(value: Any) -> Any:
    """What a trace assumes about an argument, or None for one that it cannot take."""
    if type(value) is Tensor:
        return Tensor if value.is_cpu and value.layout == torch.strided and not value.is_nested else None
    return (type(value), value) if type(value) in _CONSTANTS else None
