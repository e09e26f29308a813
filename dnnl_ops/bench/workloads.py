"""A workload: one call of `torch.nn.functional`, with its input's shape."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dnnl_ops.bench import operands

POOLS = [
    f"{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_avg", "adaptive_max") for rank in (1, 2, 3)
]
FAMILY_OF = {
    **dict.fromkeys(POOLS, "pooling"),
    "pad": "padding",
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), "filters"),
    **dict.fromkeys(("interpolate", "grid_sample", "affine_grid"), "resampling"),
}
QUANTIZED = ("quint8", "qint8")


@dataclass(frozen=True)
class Workload:
    """The call `torch.nn.functional.<op>(input, **kwargs)` on an input of `shape`."""

    name: str
    op: str
    shape: tuple[int, ...]
    kwargs: dict[str, Any]
    """As in a workload file, so with a description in place of each tensor."""
    quantized: str | None = None
    """The input's dtype, if that is a quantized one."""

    def operands(self, dtype: torch.dtype) -> dict[str, Tensor]:
        """The tensors among the keyword arguments."""
        return {key: operands.make(key, value).to(dtype).contiguous() for key, value in self._described}

    @property
    def _described(self) -> list[tuple[str, dict[str, Any]]]:
        return [(key, value) for key, value in self.kwargs.items() if isinstance(value, dict)]

    def bound(
        self, dtype: torch.dtype, convert: Callable[[Tensor], Tensor] = lambda tensor: tensor
    ) -> Callable[[Tensor], Any]:
        """The call as a function of its input, with operands that are made in `dtype` and then converted."""
        op = self.op
        kwargs = self.kwargs | {key: convert(tensor) for key, tensor in self.operands(dtype).items()}
        # Looked up on every call, so that it goes through the patch exactly when that is on.
        return lambda input: getattr(F, op)(input, **kwargs)

    @property
    def family(self) -> str:
        return FAMILY_OF[self.op]

    @property
    def kind(self) -> str:
        """The op without its rank: `max_pool`, `conv`, `pad` and so on."""
        return self.op.removesuffix(f"{self.rank}d")

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        if self.family == "padding":
            return len(self.kwargs["pad"]) // 2
        return len(self.output_shape) - 2 if self.family == "resampling" else int(self.op[-2])

    @property
    def batched(self) -> bool:
        return len(self.shape) == self.rank + 2

    @property
    def has_channels_last(self) -> bool:
        return self.batched and self.rank > 1 and self.shape[1] > 1

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        tensors = {key: torch.empty(value["shape"], device="meta") for key, value in self._described}
        result = getattr(F, self.op)(torch.empty(self.shape, device="meta"), **self.kwargs | tensors)
        return tuple((result[0] if isinstance(result, tuple) else result).shape)

    @property
    def elements(self) -> int:
        """Of the input, the operands and the output together."""
        shapes = [self.shape, self.output_shape, *(value["shape"] for _, value in self._described)]
        return sum(map(math.prod, shapes))

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The input's and the output's size along each spatial axis."""
        return list(zip(self.shape[-self.rank :], self.output_shape[-self.rank :], strict=True))

    def per_axis(self, argument: str, default: int | list[int] = 0) -> list[Any]:
        """An argument with one value for each spatial axis."""
        value = self.kwargs.get(argument) or default
        values = list(value) if isinstance(value, (list, tuple)) else [value]
        return values * self.rank if len(values) == 1 else values

    @property
    def kernel(self) -> list[int]:
        return self.kwargs["weight"]["shape"][2:] if self.kind == "conv" else self.per_axis("kernel_size")

    @property
    def stride(self) -> list[int]:
        return self.per_axis("stride", 1 if self.kind == "conv" else self.kernel)

    @property
    def padding(self) -> tuple[list[int], list[int]]:
        """What a window's input is padded with, before and after each spatial axis."""
        named = self.kwargs.get("padding")
        if not isinstance(named, str):
            return self.per_axis("padding"), self.per_axis("padding")
        axes = zip(self.kernel, self.per_axis("dilation", 1), strict=True)
        totals = [(k - 1) * dilation if named == "same" else 0 for k, dilation in axes]
        return [total // 2 for total in totals], [total - total // 2 for total in totals]
