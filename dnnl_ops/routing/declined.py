"""Remembers the convolutions that stay with stock, so that the patch can pass them on at once.

A network makes dozens of such calls, and between its layers the caches are cold. Finding each one's route
would cost a small network a fifth of its time. A key holds all that the choice rests on: else a call's
bits would depend on the calls before it.
"""

from collections.abc import Callable
from contextlib import suppress
from marshal import dumps
from typing import Any

from torch import Tensor, is_autocast_enabled, is_grad_enabled

from dnnl_ops.engines.auto.convolution import sizes_decide
from dnnl_ops.routing import settings
from dnnl_ops.routing.report import open_reports
from dnnl_ops.routing.routes import ForwardRoute
from dnnl_ops.routing.settings import current
from dnnl_ops.torch_private.eager import PLAIN_TYPES
from dnnl_ops.torch_private.shortcuts import is_tracing

Function = Callable[..., Any]
# By sizes and arguments: the circumstances in which stock runs them, or True for all.
_calls: dict[tuple[Any, ...], Any] = {}
clear = _calls.clear
# Arguments may be missing, lists or no tensors, and not every tensor has plain sizes and strides.
_UNREADABLE = (IndexError, TypeError, AttributeError, RuntimeError)


def _circumstances(args: tuple[Any, ...]) -> tuple[Any, ...]:
    trained = is_grad_enabled() and sum(
        [x.requires_grad << i for i, x in enumerate(args[:3]) if x is not None]
    )
    return args[0].stride(), args[1].stride(), args[0].dtype, is_autocast_enabled("cpu"), trained


def is_known(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """For arguments with no __torch_function__. Reading their sizes leaves no node and no guard."""
    try:
        input, weight = args[0], args[1]
        if type(input) is not Tensor or type(weight) not in PLAIN_TYPES or not input.is_cpu or is_tracing():
            return False
        known = _calls.get((function, input.shape, weight.shape, args[3:], *kwargs.items()))
        if known is None or open_reports or current().engine != "auto":
            return False
        return known is True or _circumstances(args) in known
    except _UNREADABLE:
        return False


def remember(route: ForwardRoute, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if settings.auto_dnnl and current().engine == "auto":
        route.is_remembered = True
        with suppress(ValueError, *_UNREADABLE):
            dumps((args[3:], kwargs))  # It refuses a tensor, which the key would keep alive.
            key = function, args[0].shape, args[1].shape, args[3:], *kwargs.items()
            known = _calls.get(key, frozenset())
            always = known is True or (route.no_gain != "" and sizes_decide(route.task))
            _calls[key] = always or known | {_circumstances(args)}
