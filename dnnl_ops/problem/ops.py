"""The table of ops, which every entrance, the patch and the compile backend read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from dnnl_ops.problem import windows


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    reduction: Literal["max", "avg", "reflect"]
    windows: Callable[..., windows.Windows]
    schema: str  # the arguments after the input, in torch's schema language
    aten_forward: str  # aten's kernel and its backward, with {} for the rank
    aten_backward: str

    @property
    def adaptive(self) -> bool:
        return self.windows is windows.adaptive


@dataclass(frozen=True, eq=False)
class Op:
    family: Family
    rank: int
    keeps_channels_last: bool = True  # whether stock answers channels_last input in channels_last
    autocasts: bool = False  # whether CPU autocast runs it in float32
    shortcut: bool = False  # whether aten's op of this name is a composite that can avoid `aten_forward`

    @property
    def name(self) -> str:
        return f"{self.family.name}{self.rank}d"

    @property
    def aten_rank(self) -> int:
        """Aten has no 1-D pooling kernels: it runs the 2-D ones on planes of one row."""
        return self.rank if self.family.reduction == "reflect" else max(self.rank, 2)


_SLIDING = "int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0"

MAX = Family(
    "max_pool",
    "max",
    windows.maximum,
    _SLIDING + ", int[{0}] dilation=1, bool ceil_mode=False",
    "max_pool{}d_with_indices",
    "max_pool{}d_with_indices_backward",
)
AVG = Family(
    "avg_pool",
    "avg",
    windows.average,
    _SLIDING + ", bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None",
    "avg_pool{}d",
    "avg_pool{}d_backward",
)
ADAPTIVE_MAX = Family(
    "adaptive_max_pool",
    "max",
    windows.adaptive,
    "SymInt[{0}] output_size",
    "adaptive_max_pool{}d",
    "adaptive_max_pool{}d_backward",
)
ADAPTIVE_AVG = Family(
    "adaptive_avg_pool",
    "avg",
    windows.adaptive,
    "SymInt[{0}] output_size",
    "_adaptive_avg_pool{}d",
    "_adaptive_avg_pool{}d_backward",
)
REFLECTION = Family(
    "reflection_pad",
    "reflect",
    windows.reflection,
    "SymInt[] padding",
    "reflection_pad{}d",
    "reflection_pad{}d_backward",
)

OPS = {
    op.name: op
    for op in (
        Op(MAX, 1, shortcut=True),
        Op(MAX, 2, shortcut=True),
        Op(MAX, 3, shortcut=True, autocasts=True),
        Op(AVG, 1),
        Op(AVG, 2),
        Op(AVG, 3, keeps_channels_last=False, autocasts=True),
        Op(ADAPTIVE_MAX, 1),
        Op(ADAPTIVE_MAX, 2),
        Op(ADAPTIVE_MAX, 3, keeps_channels_last=False, autocasts=True),
        Op(ADAPTIVE_AVG, 1, shortcut=True),
        Op(ADAPTIVE_AVG, 2, shortcut=True),
        Op(ADAPTIVE_AVG, 3, shortcut=True, keeps_channels_last=False, autocasts=True),
        Op(REFLECTION, 1, keeps_channels_last=False, autocasts=True),
        Op(REFLECTION, 2, autocasts=True),
        Op(REFLECTION, 3),
    )
}
