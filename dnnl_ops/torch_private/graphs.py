"""What the graph passes need to know about ATen ops and fake tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager, unset_fake_temporarily
from torch.fx.node import map_aggregate


def schema(target: Any) -> torch.FunctionSchema | None:
    """An op's signature, with its defaults and alias annotations. No public attribute holds it."""
    return target._schema if isinstance(target, OpOverload) else None


def is_fake(value: Any) -> bool:
    """Fake tensors, which traced graphs carry as `meta["val"]`, have no public type."""
    return isinstance(value, FakeTensor)


def run_on_fakes(op: Any, args: Any, kwargs: Any) -> Any:
    """The sizes and strides of an op's result. `FakeTensorProp` would redo a whole graph, adding guards."""
    tensors: list[Any] = []
    map_aggregate((args, kwargs), lambda value: tensors.append(value) if is_fake(value) else None)
    mode = tensors[0].fake_mode

    def adopt(value: Any) -> Any:
        # `make_fx` on real tensors gives every value a mode of its own.
        if is_fake(value) and value.fake_mode is not mode:
            return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=value.device)
        return value

    with _unguarded(mode), mode, torch.no_grad():
        return op(*map_aggregate(args, adopt), **map_aggregate(kwargs, adopt))


def on_cpu(tensor: torch.Tensor, relabel: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """A traced value as a CPU tensor on the same storage. `relabel` does that for a real one, a constant."""
    with unset_fake_temporarily():
        if not isinstance(tensor, FakeTensor):
            return relabel(tensor.detach())
        with enable_python_dispatcher(), in_kernel_invocation_manager(tensor.fake_mode):
            meta = tensor.detach()
        return FakeTensor(tensor.fake_mode, meta, torch.device("cpu"))


@contextmanager
def _unguarded(mode: Any) -> Iterator[None]:
    """Symbolic sizes need the Python dispatcher, and a rewrite on trial must not narrow their ranges."""
    with enable_python_dispatcher(), mode.shape_env.suppress_guards() if mode.shape_env else nullcontext():
        yield
