"""The stand-in for a tensor while tracing. It refuses what fx's would record wrongly."""

import operator
import sys
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.fx.proxy import TraceError

_TORCH = str(Path(torch.__file__).parent / "_")[:-1]


class Proxy(fx.Proxy):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # `isinstance` comes here when the type has said no. Its "no" would pick the wrong branch.
        code = sys._getframe(1).f_code
        if code is torch.is_tensor.__code__ or (
            "isinstance" in code.co_names
            and not code.co_filename.startswith((_TORCH, str(Path(__file__).parent)))
        ):
            raise TraceError("the type of a traced value is not known")
        return Proxy

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if not hasattr(torch.Tensor, name):
            raise TraceError(f"it is not known whether a traced value has the attribute {name!r}")
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("node", "tracer"):
            raise TraceError("an attribute of a traced value cannot be set")
        super().__setattr__(name, value)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tracer.create_proxy("call_function", operator.setitem, (self, index, value), {})


def update(target: Any, other: Any, name: str) -> Any:
    """`target += other` and its kin, which fx would record as not in place."""
    return getattr(operator, f"i{name}")(target, other)


def _define_update(name: str) -> None:
    def method(self: Proxy, other: Any) -> Any:
        return self.tracer.create_proxy("call_function", update, (self, other, name), {})

    setattr(Proxy, f"__i{name}__", method)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    _define_update(_name)
