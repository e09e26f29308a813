"""What the dpcpp device needs of torch's private API."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

# Each is asked "is there an accelerator?", and would name the plugin's device. torch.accelerator,
# init_process_group(), DataParallel and the profiler would then treat a CPU program as a GPU program.
_ACCELERATOR_LOOKUPS: tuple[tuple[Any, ...], ...] = (
    ("torch._C", "_accelerator_getAccelerator"),
    ("torch._C", "_get_accelerator"),
    ("torch.autograd", "_supported_activities"),
    ("torch.nn.parallel.data_parallel", "_get_available_device_type"),
    # torch.accelerator's memory functions. On a plugin's plain allocator they assert, or crash the process.
    ("torch._C", "_accelerator_isAllocatorInitialized"),
    ("torch._C", "_accelerator_emptyHostCache"),
    ("torch._C", "_accelerator_getMemoryInfo", 0),
)


def backend_name() -> str | None:
    """The name that a plugin has given PrivateUse1. torch has a setter for it, but no public getter."""
    name = torch._C._get_privateuse1_backend_name()
    return None if name == "privateuseone" else name


def register_module(name: str, module: ModuleType) -> None:
    """Make `module` torch.<name>, in the way that torch's manual gives for plugins."""
    # torch.manual_seed warns about a device module that lacks this.
    module._is_in_bad_fork = lambda: False  # type: ignore[attr-defined]
    torch._register_device_module(name, module)


@contextmanager
def accelerator_unchanged() -> Iterator[None]:
    """After the block, torch's accelerator look-ups still give the answers that they gave before it."""
    answers = [
        (home, name, _answer(getattr(import_module(home), name), *args))
        for home, name, *args in _ACCELERATOR_LOOKUPS
    ]
    yield
    for home, name, answer in answers:
        setattr(import_module(home), name, partial(_repeat, answer))


def _answer(lookup: Callable[..., Any], *args: Any) -> Any:
    try:
        return lookup(*args)
    except Exception as error:
        return error.with_traceback(None)


def _repeat(answer: Any, *args: Any) -> Any:
    if isinstance(answer, Exception):
        raise copy(answer)
    return copy(answer)


def allow_dlpack(name: str) -> None:
    """torch exports a plugin's tensors, but looks for their device under a name that no plugin has."""
    stock = torch.Tensor.__dlpack_device__

    @wraps(stock)
    def device(self: torch.Tensor) -> tuple[Any, int]:
        return (DLDeviceType.kDLExtDev, 0) if self.device.type == name else stock(self)

    torch.Tensor.__dlpack_device__ = device  # type: ignore[method-assign]


def keep_cpu_optimizer_defaults(name: str) -> None:
    """On a plugin's device optimizers default to foreach kernels, which on CPU are slower than loops."""
    for home in map(import_module, ("torch.optim.optimizer", "torch.optim.swa_utils")):
        others = [kind for kind in home._get_foreach_kernels_supported_devices() if kind != name]
        home._get_foreach_kernels_supported_devices = others.copy  # type: ignore[attr-defined]


def save_sparse_tensors_by_their_parts(name: str) -> None:
    """As for CPU and CUDA. For a plugin's device torch saves a CPU copy and a device name.

    That ignores some forms of `map_location`, and in the old file format it loads uninitialised memory.
    """
    stock = torch.Tensor._reduce_ex_internal

    def reduce(self: torch.Tensor, proto: int) -> Any:
        if self.layout == torch.strided or self.device.type != name:
            return stock(self, proto)
        rebuild, (layout, parts) = stock(self.detach().cpu(), proto)
        return rebuild, (layout, tuple(p.to(name) if isinstance(p, torch.Tensor) else p for p in parts))

    torch.Tensor._reduce_ex_internal = reduce  # type: ignore[method-assign]
