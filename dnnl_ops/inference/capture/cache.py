"""One module's captures: finds the one that fits a call, and decides when to make another."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache
from inspect import signature
from itertools import chain
from typing import Any

import torch
from torch import nn

from dnnl_ops import selfcheck
from dnnl_ops.inference import locks
from dnnl_ops.inference.capture import trust
from dnnl_ops.inference.capture.obstacles import Obstacle, WhollyDeclined, find_hook, find_obstacle, kind_of
from dnnl_ops.inference.capture.shapes import Shapes
from dnnl_ops.inference.capture.tracing import Capture, InvalidCall, capture, notice
from dnnl_ops.inference.capture.watch import Entry
from dnnl_ops.native import Declined
from dnnl_ops.torch_private import dynamo

MOST_CAPTURES = 12  # in a row. Each takes seconds.
_log = logging.getLogger("dnnl_ops.optimize")


class _Thread(threading.local):
    outer: Declined | None = None  # why the forward that is running does so as written


this_thread = _Thread()


@lru_cache(64)
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    """The keywords whose order a function cannot see."""
    return frozenset(
        name for name, x in signature(function).parameters.items() if x.kind is not x.VAR_KEYWORD
    )


class _Budget:
    """Calls earn new captures. Those that run as written earn ever less, while the captures do not last."""

    def __init__(self) -> None:
        self._left, self._price = float(MOST_CAPTURES), 256

    def earn(self) -> None:
        self._left = min(self._left + 1 / 64, MOST_CAPTURES)

    def spend(self) -> None:
        if self._left < 1:
            self._left += 1 / self._price
            raise Declined(f"it was captured {MOST_CAPTURES} times, and has changed again")
        self._left -= 1
        self._price = self._price * 2 if self._left < 1 else 256

    def refund(self) -> None:
        self._left += 1


class _Refusal:
    """It stands until a submodule is replaced, as when an adapter is merged."""

    def __init__(self, module: nn.Module, reason: str) -> None:
        self.reason = reason
        self._registries = [parts for part in module.modules() if (parts := vars(part)["_modules"])]
        self._kinds = self._look()

    def _look(self) -> list[type]:
        return list(map(type, chain.from_iterable(map(dict.values, self._registries))))

    def holds(self) -> bool:
        return self._look() == self._kinds


class Captures:
    def __init__(self, module: nn.Module, precision: str) -> None:
        self._precision = precision
        self._module, self._budget, self._shapes, self._code = module, _Budget(), Shapes(), dynamo.new_code()
        self._captures: dict[Hashable, tuple[Capture, ...]] = {}  # by the kind of call, the newest first
        self._refusals: dict[Hashable, _Refusal] = {}
        self._orders: dict[frozenset[str], tuple[str, ...]] = {}  # in which keywords first came
        self._obstacle: Obstacle | None = None
        self._hook: Callable[[], str] | None = None
        self._tries_with_hooks: Counter[Hashable] = Counter()
        self._has_met_a_lock = False
        self._volatile: set[Entry] = set()

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The forward's result, or Declined before any of it has had an effect."""
        modes = (
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
            torch.are_deterministic_algorithms_enabled(),
        )
        kind = kind_of(args), kind_of(kwargs) if kwargs else (), modes
        known = self._captures.get(kind, ())
        for each in known:
            if each.fits(args, kwargs):
                self._budget.earn()
                return each.run(args, kwargs)
        order = self._orders.setdefault(frozenset(kwargs), tuple(kwargs))
        if order != tuple(kwargs) and _parameters(type(self._module).forward).issuperset(order):
            return self.run(args, {name: kwargs[name] for name in order})
        if self._refusals and (refusal := self._refusals.get(kind)):
            if refusal.holds():
                raise Declined(refusal.reason)
            self._refusals.pop(kind, None)
        if isinstance(this_thread.outer, WhollyDeclined):
            raise WhollyDeclined("it runs as written, like the module around it")
        if self._obstacle is None or not self._obstacle.reason():
            self._obstacle = find_obstacle(self._module)
        if self._obstacle is not None:
            raise self._obstacle.kind(self._obstacle.reason())
        # Libraries collect their outputs by hooks that trace well. A user's often differ on each call.
        if self._hook is None or not self._hook():
            self._hook = find_hook(self._module)
        if self._hook and (this_thread.outer is not None or self._tries_with_hooks[kind] >= 2):
            raise Declined(self._hook())
        if not selfcheck.passes("optimize"):  # An unpickled copy has not come through `dnnl_ops.optimize`.
            raise WhollyDeclined(f"dnnl-ops does not work on torch {torch.__version__}")
        with locks.compiling:
            if self._captures.get(kind, ()) is known and kind not in self._refusals:
                self._budget.spend()
                self._tries_with_hooks[kind] += self._hook is not None
                with notice(self._module):
                    return self._run_first(kind, self._capture(kind, args, kwargs), args, kwargs)
        return self.run(args, kwargs)  # Another thread was first.

    def release(self) -> None:
        """Before ops may reach the weights that no plan has been compared with, such as backward ones."""
        for captures in self._captures.copy().values():
            for each in captures:
                for weight in each.watch.weights.all:
                    weight.release()

    def _capture(self, kind: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Capture:
        for old in self._captures.get(kind, ()) if _log.isEnabledFor(logging.DEBUG) else ():
            _log.debug(
                "%s is captured again. It no longer holds that %s",
                type(self._module).__name__,
                old.explain(args, kwargs),
            )
        stale = [each for known in self._captures.values() for each in known if not each.watch.holds()]
        self._volatile.update(*(each.watch.replaced() for each in stale))
        self._captures = {
            key: tuple(x for x in known if x not in stale) for key, known in self._captures.items()
        }
        try:
            return capture(
                self._module, self._code, self._shapes, self._volatile, self._precision, args, kwargs
            )
        except InvalidCall:
            self._budget.refund()
            raise
        except Declined as why:
            # A lock often guards what only the first call does, and then the next one can be captured.
            if str(why) == trust.LOCK and not self._has_met_a_lock:
                self._has_met_a_lock = True
                raise WhollyDeclined(trust.LOCK) from None
            if self._hook is not None:
                self._tries_with_hooks[kind] = 2
                raise Declined(self._hook()) from None
            self._refusals[kind] = _Refusal(self._module, str(why))
            _log.info("%s runs as written: %s", type(self._module).__name__, why)
            raise

    def _run_first(self, kind: Hashable, new: Capture, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """This run shows which buffers hold state. A capture that takes those for constants is dropped."""
        weights = new.watch.weights.all
        buffers = {x: (x.tensor, x.values()) for x in weights if not isinstance(x.tensor, nn.Parameter)}
        try:
            return new.run(args, kwargs)
        finally:
            for weight in weights:
                weight.stop_protecting_if_touched()
            state = [
                x
                for x, (tensor, values) in buffers.items()
                if x.registry.get(x.name) is not tensor or x.values() != values
            ]
            self._volatile |= {(id(weight.registry), weight.name) for weight in state}
            self._captures[kind] = (new,) * (not state) + self._captures.get(kind, ())[: MOST_CAPTURES - 1]
