"""TorchScript knows torch.nn.functional by the identity of its functions, in tables with no public door."""

from collections.abc import Callable
from typing import Any

from torch._jit_internal import boolean_dispatched
from torch.jit._builtins import _find_builtin, _register_builtin


def script_as(wrapper: Callable[..., Any], original: Callable[..., Any]) -> None:
    """Make TorchScript compile a call of `wrapper` as one of `original`."""
    if builtin := _find_builtin(original):
        _register_builtin(wrapper, builtin)
    elif original in boolean_dispatched:
        boolean_dispatched[wrapper] = boolean_dispatched[original]
    else:
        wrapper.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
