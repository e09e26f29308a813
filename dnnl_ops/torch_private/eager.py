"""What the way of an eager call needs from torch's private API."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

from dnnl_ops.torch_private.shortcuts import is_tracing, optional

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No public call tells whether a tensor is plain bytes in host memory. Its dispatch keys do, in one look-up:
# negated views, zero tensors, wrappers, and sparse, nested, named and quantized tensors all carry their own.
_keys = torch._C._dispatch_keys
_IGNORED_KEYS = (
    "ADInplaceOrView",
    "AutogradCPU",
    "AutogradPrivateUse1",
    "AutocastCPU",
    "AutocastPrivateUse1",
)
_KINDS = {
    "QuantizedCPU": "the tensor is quantized: only max pooling gains, unless you dequantize() it",
    "Mkldnn": "the tensor is in mkldnn's layout: call to_dense()",
    "Sparse": "the tensor is sparse: call to_dense()",
    "Nested": "the tensor is nested: pass its parts, or a padded tensor",
    "Negative": "the tensor is a negated view: call resolve_neg()",
    "Conjugate": "the tensor is a conjugated view: call resolve_conj()",
}
_obstacles: dict[int, str] = {}
# What `obstacle` says if that is the only one.
QUANTIZED = _KINDS["QuantizedCPU"]

# Nor does any tell whether something is watching or transforming this thread's ops.
_dispatch_modes = torch._C._len_torch_dispatch_stack
_transforming = torch._C._are_functorch_transforms_active
_is_included = torch._C._dispatch_tls_is_dispatch_key_included
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_has_torch_function = torch.overrides.has_torch_function_unary
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def storage_obstacle(tensor: torch.Tensor) -> str:
    """Why an engine cannot read this tensor through its pointer, or "" if it can."""
    keys = _keys(tensor)
    try:
        return _obstacles[keys.raw_repr()]
    except KeyError:
        names = repr(keys).removeprefix("DispatchKeySet(").removesuffix(")").split(", ")
        kinds = [name for name in names if name not in _IGNORED_KEYS]
        with unobserved():
            plain = kinds in (["CPU"], ["PrivateUse1"]) and tensor.device.type in ("cpu", "dpcpp")
        return _obstacles.setdefault(keys.raw_repr(), "" if plain else _explain(" ".join(kinds)))


def _explain(kinds: str) -> str:
    for key, reason in _KINDS.items():
        if key in kinds:
            return reason
    return f"the tensor is no plain CPU tensor ({kinds}): only those and dpcpp's can gain"


def obstacle(tensor: torch.Tensor, any_type: bool = False) -> str:
    """Why a call on this tensor has to go through torch's dispatcher, or "" if it need not."""
    if type(tensor) not in PLAIN_TYPES and not any_type:
        return f"the tensor is a {type(tensor).__name__}: use patch(level='aten') or `dnnl-ops run`"
    if _has_torch_function(tensor) or _dispatch_modes() or _is_included(_PRE_DISPATCH):
        return "a torch function or dispatch mode is active: call it outside the mode"
    if _transforming() or forward_ad._current_level >= 0:
        return "a torch.func transform or forward AD is active: patch(level='aten') reaches beneath it"
    if is_tracing():
        return "torch.jit.trace is active: run the traced model under patch(level='aten')"
    return storage_obstacle(tensor)


def is_intercepted() -> bool:
    """Whether something below autograd's place in the dispatcher waits to see this thread's ops."""
    return bool(_dispatch_modes()) or _transforming() or forward_ad._current_level >= 0


# The mode behind torch.set_default_device, which changes only what factory functions do.
_DeviceContext = optional("torch.utils._device:DeviceContext", None)


def has_only_a_default_device(tensors: Iterable[Any]) -> bool:
    """Whether no __torch_function__ but the default device's would see a call on these tensors."""
    tensors = [tensor for tensor in tensors if tensor is not None]
    if not _DeviceContext or not all(type(x) in PLAIN_TYPES and _has_torch_function(x) for x in tensors):
        return False
    return {type(mode) for mode in torch.overrides._get_current_function_mode_stack()} == {_DeviceContext}


def uncompiled(function: _Function) -> _Function:
    """Keep Dynamo from starting a compilation at this function, or at any that it calls.

    Eager code that runs inside a compiled function has each of its Python calls offered to Dynamo, which
    passes over torch's own. The public `torch.compiler.disable` imports Dynamo, costs a microsecond a call,
    and also breaks the graphs that trace through the function.
    """
    with suppress(AttributeError, TypeError):  # Without the mark, Dynamo spends time on our frames.
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


# Without it we always save as stock does, which costs a copy of the indices.
_saving_hooks = optional("torch._C:_autograd._top_saved_tensors_default_hooks", lambda ignore_tracing: ())


def saved_tensors_are_hooked() -> bool:
    """Whether checkpointing or another hook will see what a Function saves. No public call says."""
    return _saving_hooks(False) is not None


# Reading a subclass's shape for the report must not show up as a call in its __torch_function__.
unobserved = torch._C.DisableTorchFunction
