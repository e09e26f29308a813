"""Makes our forms of torch.nn.functional's functions."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from dnnl_ops.entrances.eager import serve
from dnnl_ops.problem import convolution
from dnnl_ops.problem.op import Defaulted, Signature
from dnnl_ops.routing import declined

Function = Callable[..., Any]


def wrap(name: str, signature: Signature, original: Function, public: Function | None = None) -> Function:
    """A function that serves the calls that fit `signature`, and passes on the others as they were made.

    A Python function of torch's hands `__torch_function__` whatever holds its name, and so a subclass's call
    comes back here. A builtin hands over itself. For one of those, `public` is handed over instead.
    """
    convolves = name in convolution.SIGNATURES

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling():
            if public is not None:
                given = (*args, *kwargs.values()) if kwargs else args
                if has_torch_function(given):
                    return handle_torch_function(_known_as(public, original, given), given, *args, **kwargs)
                if has_torch_function(given):  # The first test used up the pass of a redispatch_function.
                    return torch.overrides.redispatch_function(original, (), args, kwargs)
            is_readable = convolves and (public is not None or not has_torch_function(args))
            if is_readable and declined.is_known(original, args, kwargs):
                return original(*args, **kwargs)
            try:
                request = signature(*args, **kwargs)
            except TypeError:  # Stock has its own message, or knows another name for an argument.
                request = None
            except Defaulted as call:
                warnings.warn(call.args[0], stacklevel=2)
                args, kwargs = call.args[1:], {}
                request = signature(*args)
            if request is not None:
                return serve(request, (original, args, kwargs))
        return original(*args, **kwargs)

    wrapper.__code__ = wrapper.__code__.replace(
        co_name=name
    )  # Dynamo keeps its marks and limits on the code.
    wrapper.__name__ = wrapper.__qualname__ = name
    wrapper.__module__, wrapper.__doc__ = "dnnl_ops.functional", original.__doc__
    vars(wrapper)["__signature__"] = inspect.signature(signature).replace(return_annotation=Any)
    return wrapper


def _known_as(public: Function, original: Function, given: tuple[Any, ...]) -> Function:
    """fx's passes match by identity, and know some builtins by a private name that the patch leaves alone.

    `linear` has such a name, but the quantizer looks for the public one.
    """
    is_private = original.__module__ != torch.__name__ and original.__name__ != "linear"
    return original if is_private and any(isinstance(x, torch.fx.Proxy) for x in given) else public
