"""Has Dynamo capture one module's forward, whole or not at all."""

import logging
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.fx import GraphModule

from dnnl_ops.inference.partition import partition
from dnnl_ops.inference.watch import Watch
from dnnl_ops.native import Declined
from dnnl_ops.routing.settings import current
from dnnl_ops.torch_private.dynamo import Frame, fix_inputs
from dnnl_ops.torch_private.modules import hooks

MOST_CAPTURES = 12  # of one module. Each takes seconds.
_log = logging.getLogger("dnnl_ops.optimize")
_capturing = threading.RLock()


def _forget_other_threads() -> None:
    global _capturing
    _capturing = threading.RLock()


os.register_at_fork(after_in_child=_forget_other_threads)


class _Captured(NamedTuple):
    frame: Frame
    watch: Watch  # Once it sees a change, the frame's graphs are stale.


class Capture:
    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._captured: _Captured | None = None
        self._count = 0
        self._refusals: dict[Hashable, str] = {}
        self._obstacle: tuple[str, nn.Module] | None = None

    def run(self, kinds: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The forward's result, or Declined before any of it has run."""
        if self._refusals and kinds in self._refusals:
            raise Declined(self._refusals[kinds])
        result = self._replay(args, kwargs)
        return self._capture(kinds, args, kwargs) if result is NotImplemented else result

    def _replay(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        captured = self._captured
        if captured is None or captured.watch.changed():
            return NotImplemented
        if captured.watch.needs_gradients():
            raise Declined("a parameter needs a gradient")
        return captured.frame.replay(self._module, args, kwargs)

    def _capture(self, kinds: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._look_for_obstacles()
        if self._count >= MOST_CAPTURES:
            raise Declined(f"it was captured {MOST_CAPTURES} times, and has changed again")
        count = self._count
        with _capturing:
            if self._count == count:
                return self._compile(kinds, args, kwargs)
        return self.run(kinds, args, kwargs)  # Another thread was first.

    def _look_for_obstacles(self) -> None:
        """Submodules whose calls must be real ones. The last one found is the likeliest to be so still."""
        if self._obstacle is None or not _must_be_called(self._obstacle[1]):
            parts = (part for part in self._module.named_modules() if part[0])
            self._obstacle = next((part for part in parts if _must_be_called(part[1])), None)
        if self._obstacle is not None:
            name, part = self._obstacle
            raise Declined(f"its submodule {name!r} {_must_be_called(part)}")

    def _compile(self, kinds: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._captured is None or self._captured.watch.changed():
            self._captured = _Captured(Frame(), Watch(self._module, is_restless=self._count > 0))
        frame, watch = self._captured
        if watch.needs_gradients():
            raise Declined("a parameter needs a gradient")
        self._count += 1
        backend = _Backend(watch)
        try:
            result = frame.compile(backend, watch.covers, self._module, args, kwargs)
        except Exception as error:
            if backend.has_run:
                raise
            if backend.fault is not None and current().strict:
                raise backend.fault from None
            cause = backend.refusal or f"Dynamo cannot capture it whole: {_first_line(error)}"
            # A call that is invalid says nothing about the next one. The model's own code will raise.
            if not frame.is_invalid_call(error):
                self._refusals[kinds] = cause
                _log.info("%s runs as written: %s", type(self._module).__name__, cause)
            else:
                self._count -= 1
            raise Declined(cause) from None
        finally:
            backend.forget()
        if result is NotImplemented:
            self._refusals[kinds] = "Dynamo is switched off"
            raise Declined(self._refusals[kinds])
        return result


class _Backend:
    """Dynamo's backend for one capture. It tells afterwards how far the call came."""

    def __init__(self, watch: Watch) -> None:
        self._watch: Watch | None = watch
        self.has_run = False
        self.refusal = ""
        self.fault: Exception | None = None

    def __call__(self, graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        assert self._watch is not None
        try:
            pick = fix_inputs(graph, inputs, self._watch.fixes)
            function = partition(graph, self._watch.companions)
        except Declined as why:
            self.refusal = str(why)
            raise
        except Exception as error:
            self.refusal, self.fault = f"its graph could not be planned: {_first_line(error)}", error
            raise

        def run(*values: Any) -> Any:
            self.has_run = True
            return function(*pick(values))

        return run

    def forget(self) -> None:
        """Dynamo keeps its backends for good, which must not keep the model."""
        self._watch = self.fault = None


def _must_be_called(module: nn.Module) -> str:
    if isinstance(module, torch.jit.ScriptModule):
        return "is scripted"
    return "is in training mode" if module.training else "has a forward hook" if hooks(module) else ""


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
