"""What an engine is given, and what it gives back.

An engine is a module with `NAME` and `prepare(task) -> Kernel`, which raises Declined if the task is not
for it. A kernel runs the task on the buffers that it is given. It checks no shapes, and knows no autograd.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from dnnl_ops.problem.geometry import Geometry
from dnnl_ops.problem.op import Operands

_Geometry = TypeVar("_Geometry", bound=Geometry, covariant=True)

TINY = "the call is so small that PyTorch is as fast: batch small calls if they add up"


class Indices(IntEnum):
    """The indices that a max pool writes going forward, or reads going backward, by their bytes each."""

    NONE = 0
    OWN = 4  # kept only for our backward, so an engine that needs none there may write none
    STOCK = 8


@dataclass(frozen=True)
class Task(Generic[_Geometry]):
    geometry: _Geometry
    dtype: torch.dtype
    backward: bool
    indices: Indices
    operand: str = ""  # Going backward: whose gradient it is, if not the input's.

    @property
    def channels_last(self) -> bool:
        """The layout of the source, the target and the indices."""
        return self.geometry.gradient_channels_last if self.backward else self.geometry.input_channels_last


class Kernel(NamedTuple):
    # run(source, target, indices, input, operands). The source is the input going forward, and the
    # output's gradient going backward. It, the target and the indices are dense. The rest are as given.
    run: Callable[[Tensor, Tensor, Tensor | None, Tensor | None, Operands], None]
    writes_indices: bool = False
    strided: bool = False  # whether it reads the input in place, by the geometry's strides
