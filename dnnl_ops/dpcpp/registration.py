"""Puts the device into this process's torch. Nothing changes until every refusal has been passed."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import torch

from dnnl_ops.dpcpp import NAME, cache, compiling, module, sharing
from dnnl_ops.entrances import aten, device_convolution
from dnnl_ops.torch_private import device as private

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_lock = threading.Lock()


def register_once() -> torch.device:
    with _lock:
        if getattr(torch, NAME, None) is not module:
            _register()
    return torch.device(NAME, 0)


def _register() -> None:
    if owner := private.backend_name():
        _refuse(f"torch has room for one plugin device (PrivateUse1), and {owner!r} holds it")
    if accelerator := _available_accelerator():
        _refuse(f"{accelerator} is available here, and a plugin device would take its place in torch")
    torch.ops.load_library(str(cache.runtime_library()))
    if torch.ops.dpcpp.is_taken():
        _refuse("torch has room for one plugin device (PrivateUse1), and another library holds it")

    _start_autograd_without_device_threads()
    with private.accelerator_unchanged():
        torch.utils.rename_privateuse1_backend(NAME)
        torch.ops.dpcpp.start(_usable_memory() // 4)
        private.register_module(NAME, module)
    torch.utils.generate_methods_for_privateuse1_backend()
    torch.set_autocast_dtype(NAME, torch.bfloat16)
    private.keep_cpu_optimizer_defaults(NAME)
    private.save_sparse_tensors_by_their_parts(NAME)
    private.allow_dlpack(NAME)
    if torch.distributed.is_available():
        torch.distributed.Backend.default_device_backend_map[NAME] = "gloo"
    sharing.install()
    aten.install("PrivateUse1")
    device_convolution.install()
    compiling.install()


def _refuse(reason: str) -> NoReturn:
    raise RuntimeError(
        f"The dpcpp device cannot be registered: {reason}. "
        "Use dnnl_ops.patch(), which gives CPU tensors the same kernels."
    )


def _available_accelerator() -> str | None:
    if torch.accelerator.is_available():
        return getattr(torch.accelerator.current_accelerator(), "type", "an accelerator")
    return next((name for name in ("cuda", "xpu", "mps") if getattr(torch, name).is_available()), None)


def _start_autograd_without_device_threads() -> None:
    """The first backward starts a thread for each device, after which a forked child cannot run one."""
    with torch.inference_mode(False), torch.enable_grad():
        torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=True).backward()


def _usable_memory() -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            sizes.append(int(Path(path).read_text()))
    return min(sizes)
