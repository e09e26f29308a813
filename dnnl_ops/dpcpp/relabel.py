"""The same bytes under the other device, with their sizes, strides, offset and version counter.

Gradients pass through, as they do through `.to()`. Sparse, nested and wrapped tensors are copied.
The device must be registered.
"""

import torch
from torch import Tensor


def as_cpu(tensor: Tensor) -> Tensor:
    return torch.ops.dpcpp.as_cpu.default(tensor)


def as_dpcpp(tensor: Tensor) -> Tensor:
    return torch.ops.dpcpp.as_dpcpp.default(tensor)
