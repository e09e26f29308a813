"""The Python side of kernels/norm/norm.h, which says what each field means.

Weights and biases are plain contiguous float32 tensors.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

MOMENTS = "dnnl_ops_plan_moments"  # source, target
FINITE = "dnnl_ops_plan_finite"  # source
ROW_NORM = "dnnl_ops_plan_row_norm"  # source, target, live
REDUCE = "dnnl_ops_plan_reduce"  # source, target


class Moments(NamedTuple):
    batch: int
    pixels: int
    channels: int
    groups: int
    source_pitch: int
    weight: Tensor | None
    bias: Tensor | None
    epsilon: float


class Rows(NamedTuple):
    """The problem of FINITE."""

    rows: int
    width: int
    pitch: int


class Norm(IntEnum):
    LAYER = 0
    RMS = 1
    SOFTMAX = 2
    SAFE_SOFTMAX = 3
    LOG_SOFTMAX = 4


class RowNorm(NamedTuple):
    kind: Norm
    rows: int
    width: int
    source_pitch: int
    target_pitch: int
    weight: Tensor | None = None
    bias: Tensor | None = None
    epsilon: float = 0.0


class Reducer(IntEnum):
    SUM = 0
    MEAN = 1
    MAX = 2
    MIN = 3
    ANY = 4
    ALL = 5
    L2_NORM = 6
    CUMSUM = 7


class Reduction(NamedTuple):
    """Sizes and strides over [outer, reduced, inner]. The type is the source's, from `elementwise.TYPES`."""

    kind: Reducer
    type: int
    sizes: Sequence[int]
    source: Sequence[int]
    target: Sequence[int]
