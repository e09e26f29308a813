"""What registering kernels needs from torch's private API."""

from typing import Any

import torch


def withdraw(library: torch.library.Library) -> None:
    """Take a library's kernels out of the dispatcher now. The public way waits for garbage collection."""
    library._destroy()


def is_stale(error: RuntimeError) -> bool:
    """Whether a handle from `get_kernel` failed because its kernel was withdrawn. Only the message tells."""
    return "SafeKernelFunction has been invalidated" in str(error)


def redispatch_to_backend(op: Any, keys: Any, *args: Any) -> Any:
    """From a kernel at the BackendSelect key, go on to the device's. Dispatch keys have no public type."""
    return op.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *args)
