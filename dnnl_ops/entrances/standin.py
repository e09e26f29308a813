"""What the patch puts into torch.nn.functional: a wrapper that passes for the function that it replaces."""

import pkgutil
from collections.abc import Callable, Collection
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch.nn.functional

import dnnl_ops.stock  # noqa: F401 (it must see torch's functions before we replace them)
from dnnl_ops.engines.auto import linear
from dnnl_ops.entrances.wrappers import wrap
from dnnl_ops.problem.op import Signature
from dnnl_ops.problem.ops import SIGNATURES, signature_for
from dnnl_ops.torch_private.eager import uncompiled
from dnnl_ops.torch_private.quantizer import rebind_in_quantizer
from dnnl_ops.torch_private.script import script_as

# pickle saves a function as its name, which the patch takes. So a model that has kept the original needs
# another name for it, and one that also leads there without us: that of the owner of one of its methods.
_WAY_BACK = "__sizeof__"


class _MethodOfOriginal(partial[Any]):
    def __init__(self, method: Any) -> None:
        self.__self__ = method.__self__

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (f"torch.nn.functional:{self.__self__.__name__}.{_WAY_BACK}",)


class StandIn(partial[Any]):
    """Calls our wrapper, and in all else is `original`.

    Tensor subclasses, fx passes and torch's compilers keep tables of torch's functions, some filled before
    the patch and some under it. A plain function would miss half of them, so this one equals the original.
    It is a `partial` because that adds no Python frame, and because Dynamo traces through one.
    """

    __wrapped__: Callable[..., Any]

    def __new__(cls, name: str, original: Callable[..., Any]) -> "StandIn":
        self = super().__new__(cls, original)
        # Dynamo compiles the caller of a function of torch's, never the function.
        public = self if type(original) is BuiltinFunctionType else None
        vars(self)["_wrapper"] = cache(lambda signature: uncompiled(wrap(name, signature, original, public)))
        vars(self).update(__wrapped__=original, __module__=original.__module__, __doc__=original.__doc__)
        way_back = _MethodOfOriginal(getattr(original, _WAY_BACK))
        vars(self).update({_WAY_BACK: way_back, "__qualname__": original.__qualname__})
        script_as(self, original)
        return self

    def switch(self, signature: Signature | None) -> None:
        """With none it only passes calls on, since a module or another library's patch may still hold it."""
        self.__setstate__((self._wrapper(signature) if signature else self.__wrapped__, (), None, vars(self)))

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


_stand_ins: dict[str, StandIn] = {}


def _is_torchs(function: object) -> bool:
    if type(function) is FunctionType:  # Not by `__module__`, which functools.wraps copies.
        return function.__globals__.get("__package__") in ("torch", "torch.nn")
    return type(function) is BuiltinFunctionType


def cover(families: Collection[str]) -> None:
    """Have the stand-ins of just these families in place. A name that another library holds is left to it."""
    for name in SIGNATURES:
        signature = signature_for(name, families)
        if signature and name == "linear" and not linear.stock_is_slow():
            signature = None
        on = signature is not None
        present = getattr(torch.nn.functional, name)
        if on and name not in _stand_ins and _is_torchs(present):
            _stand_ins[name] = StandIn(name, present)
        if (ours := _stand_ins.get(name)) is not None:
            original = ours.__wrapped__
            ours.switch(signature)
            for home in (torch.nn.functional, torch):  # F.conv2d is torch.conv2d, and must stay so.
                if ours == vars(home).get(name):
                    setattr(home, name, ours if on else original)
            rebind_in_quantizer(name, getattr(torch.nn.functional, name))
            if isinstance(original, FunctionType) and original.__qualname__.split(".")[0] == name:
                original.__qualname__ = f"{name}.{_WAY_BACK}.__self__" if on else name
