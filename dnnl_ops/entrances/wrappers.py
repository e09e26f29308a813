"""Makes our forms of torch.nn.functional's functions."""

import inspect
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling

from dnnl_ops.entrances.eager import serve
from dnnl_ops.problem.op import Signature

Function = Callable[..., Any]


def wrap(name: str, signature: Signature, original: Function) -> Function:
    """A function that serves the calls that fit `signature`, and passes on the others as they were made."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling():
            try:
                request = signature(*args, **kwargs)
            except TypeError:  # Stock has its own message, or knows another name for an argument.
                request = None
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
