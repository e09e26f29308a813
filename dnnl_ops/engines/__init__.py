"""What an engine is given, and what it gives back.

An engine is a module with `NAME` and `prepare(task) -> Kernel`, which raises Declined if the task is not
for it. A kernel runs the task on dense buffers. It checks no shapes, and knows nothing of autograd.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import torch

from dnnl_ops.problem.geometry import Geometry


class Declined(Exception):
    """The engine cannot give stock's answer to this call. The message says why. It is not a failure."""


class Indices(IntEnum):
    """The indices that a max pool writes going forward, or reads going backward, by their bytes a cell."""

    NONE = 0
    OWN = 4  # kept only for our backward, so an engine that needs none there may write none
    STOCK = 8


@dataclass(frozen=True)
class Task:
    geometry: Geometry
    dtype: torch.dtype
    backward: bool
    indices: Indices

    @property
    def channels_last(self) -> bool:
        """The layout of all the buffers."""
        return self.geometry.gradient_channels_last if self.backward else self.geometry.input_channels_last


# kernel(source, target, indices, input): the source is the input going forward, and the output's gradient
# going backward. Only backward is given `input`, and that in any layout.
Kernel = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None, torch.Tensor | None], None]

# GNU OpenMP's threads do not survive a fork: a child that asks for the team that its parent started hangs.
_team_started = False
_team_lost = False


def threads() -> int:
    """How many threads a kernel may use now. The call also makes a new thread adopt torch's setting."""
    global _team_started
    count = torch.get_num_threads()
    if count == 1 or _team_lost:
        return 1
    _team_started = True
    return count


def _after_fork() -> None:
    global _team_lost
    _team_lost = _team_started


os.register_at_fork(after_in_child=_after_fork)
