"""What the patch puts into torch.nn.functional: a wrapper that passes for the function that it replaces."""

import pkgutil
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from dnnl_ops.torch_private.eager import uncompiled
from dnnl_ops.torch_private.script import script_as


class StandIn(partial[Any]):
    """Calls `wrapper`, and in all else is `original`.

    Tensor subclasses, fx passes and torch's compilers keep tables of torch's functions, some filled before
    the patch and some under it. A plain function would miss half of them, so this one equals the original.
    It is a `partial` because that adds no Python frame, and because Dynamo traces through one.
    """

    __wrapped__: Callable[..., Any]

    def __new__(cls, wrapper: Callable[..., Any], original: Callable[..., Any]) -> "StandIn":
        # Dynamo compiles the caller of a function of torch's, never the function. It marks code: copy that.
        code, defaults = wrapper.__code__.replace(), wrapper.__defaults__
        twin = FunctionType(code, wrapper.__globals__, wrapper.__name__, defaults, wrapper.__closure__)
        twin.__kwdefaults__ = wrapper.__kwdefaults__
        self = super().__new__(cls, uncompiled(twin))
        vars(self).update(__wrapped__=original, __module__=original.__module__, __doc__=original.__doc__)
        script_as(self, original)
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # TorchScript treats functions and builtins in different ways.
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self.__wrapped__, FunctionType)
        return MethodType(self, instance) if binds else self

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:  # By name, so that it pickles after unpatch(), and loads without us.
        return pkgutil.resolve_name, (f"torch.nn.functional:{self.__name__}",)

    def __repr__(self) -> str:
        return f"<{self.__name__}, patched by dnnl-ops>"
