"""The dpcpp device: host memory and the CPU, with our kernels and a caching allocator."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

NAME = "dpcpp"


def device() -> "torch.device":
    """Register the dpcpp device with torch, and return it. The first use on a machine compiles its runtime.

    Raises RuntimeError where an accelerator is available or another plugin's device is registered.
    """
    import torch

    from dnnl_ops import selfcheck
    from dnnl_ops.versions import require_torch

    require_torch("the dpcpp device")
    if not selfcheck.passes("device"):
        return torch.device("cpu")
    from dnnl_ops.dpcpp.registration import register_once

    return register_once()
