"""Keeps a comparison's calls from changing the user's model, arguments and random state."""

import copy
import random
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from types import MethodType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

T = TypeVar("T")


class Call(NamedTuple):
    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def arguments(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    @property
    def owner(self) -> Any:
        """The model itself, or the object whose method it is, behind any `partial`."""
        function = self.model.func if type(self.model) is partial else self.model
        return function.__self__ if isinstance(function, MethodType) else function

    @property
    def own_modules(self) -> list[nn.Module]:
        """The owner, or the modules that it holds, as a pipeline does."""
        held = (
            [self.owner]
            if isinstance(self.owner, nn.Module)
            else getattr(self.owner, "__dict__", {}).values()
        )
        return [module for module in held if isinstance(module, nn.Module)]

    @property
    def modules(self) -> list[nn.Module]:
        return self.own_modules + [module for module in self.arguments if isinstance(module, nn.Module)]

    def with_owner(self, owner: Any) -> "Call":
        """The same call of another object."""
        function = self.model.func if type(self.model) is partial else self.model
        model = getattr(owner, function.__name__) if isinstance(function, MethodType) else owner
        if type(self.model) is partial:
            model = partial(model, *self.model.args, **self.model.keywords)
        return self._replace(model=model)

    def map(self, function: Callable[[Any], Any]) -> "Call":
        """The same model, on each argument's image under `function`."""
        kwargs = {name: function(value) for name, value in self.kwargs.items()}
        return Call(self.model, tuple(map(function, self.args)), kwargs)

    def with_new_arguments(self) -> "Call":
        """Copies of the arguments, since a call may change them. Modules among them stay the same."""
        memo: dict[int, Any] = {}
        return self.map(lambda value: value if isinstance(value, nn.Module) else copied(value, memo))


class _Cloning(TorchFunctionMode):
    """By itself, `deepcopy` refuses a computed tensor, and copies the whole of what a small view shows."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.__deepcopy__:
            return func(*args, **kwargs or {})
        tensor, memo = args
        memo[id(tensor)] = clone = tensor.detach().clone().requires_grad_(tensor.requires_grad)
        vars(clone).update(copy.deepcopy(vars(tensor), memo))
        return clone


def copied(value: T, memo: dict[int, Any]) -> T:
    """A deep copy, or the value itself if it holds something like a lock or an open file."""
    attempt = memo.copy()  # A failure leaves half-made objects in it.
    try:
        with _Cloning():
            value = copy.deepcopy(value, attempt)
    except Exception:  # Each class has its own way to refuse.
        return value
    memo.update(attempt)
    if isinstance(value, nn.Module):
        for parameter in value.parameters():
            if not parameter.is_leaf:  # TorchScript's copies are computed from the originals.
                parameter.detach_().requires_grad_()
    return value


class RandomState:
    """That of torch, Python and NumPy."""

    def __init__(self) -> None:
        self._torch, self._python = torch.get_rng_state(), random.getstate()
        self._numpy = np.random.get_state()

    def restore(self) -> None:
        torch.set_rng_state(self._torch)
        random.setstate(self._python)
        np.random.set_state(self._numpy)

    def torch_has_moved(self) -> bool:
        return not torch.equal(self._torch, torch.get_rng_state())


class _Snapshot:
    """One module's attributes, and the values and gradients of its own tensors."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._attributes = vars(module).copy()
        containers = (value for value in self._attributes.values() if isinstance(value, (dict, list, set)))
        self._contents = [(container, copy.copy(container)) for container in containers]
        tensors = chain(module.parameters(recurse=False), module.buffers(recurse=False))
        self._tensors = [
            (tensor, tensor.detach().clone(), copied(tensor.grad, {}) if tensor.is_leaf else None)
            for tensor in tensors
            if not nn.parameter.is_lazy(tensor)
        ]
        self._was_lazy = any(map(nn.parameter.is_lazy, module.parameters(recurse=False)))

    def restore(self) -> None:
        if self._was_lazy:  # Its first call made its weights, and that cannot be undone.
            return
        vars(self.module).clear()
        vars(self.module).update(self._attributes)
        for container, contents in self._contents:
            container.clear()
            container.extend(contents) if isinstance(container, list) else container.update(contents)
        for tensor, values, gradient in self._tensors:
            # Writing the same values again would break a backward pass that the user has yet to run.
            if tensor.layout == torch.strided and not torch.equal(tensor, values):
                with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                    (tensor if tensor.shape == values.shape else tensor.resize_as_(values)).copy_(values)
            if tensor.is_leaf:
                tensor.grad = copied(gradient, {})


class Original:
    """The user's call. Each way runs on a copy of it, and what could not be copied is put back."""

    def __init__(self, model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.call = Call(model, args, kwargs)
        self.random = RandomState()
        self._snapshots: list[_Snapshot] = []

    def __enter__(self) -> "Original":
        return self

    def __exit__(self, *_: object) -> None:
        self.restore()

    def copy(self) -> Call:
        memo: dict[int, Any] = {}
        call = Call(copied(self.call.model, memo), self.call.args, self.call.kwargs)
        return call.map(lambda value: copied(value, memo))

    def restore(self) -> None:
        self.random.restore()
        for snapshot in self._snapshots:
            snapshot.restore()

    @property
    def shared_modules(self) -> list[nn.Module]:
        return [snapshot.module for snapshot in self._snapshots]

    def finding_modules(self, call: Call) -> AbstractContextManager[Any]:
        """Save, before its first call, each module that the copy `call` shares, as a function its globals."""
        if isinstance(call.model, nn.Module) and call.model is not self.call.model:
            return nullcontext()
        thread, copies = threading.get_ident(), [m for m in call.modules if m not in self.call.modules]
        known = {id(module) for root in copies for module in root.modules()}

        def save(called: nn.Module, _: object) -> None:
            if not torch.compiler.is_compiling() and threading.get_ident() == thread:
                new = [module for module in called.modules() if id(module) not in known]
                self._snapshots += map(_Snapshot, new)
                known.update(map(id, new))

        return nn.modules.module.register_module_forward_pre_hook(save)
