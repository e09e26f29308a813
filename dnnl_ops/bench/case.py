"""A case: a workload in one layout, dtype and direction, with seeded tensors to run it on."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from dnnl_ops.bench.workloads import Workload
from dnnl_ops.measure.answers import Answer

NCHW, CHANNELS_LAST = LAYOUTS = ("nchw", "channels_last")
FORWARD, TRAINING = "forward", "forward+backward"

# The check holds several float64 copies of the input and the output at once.
BYTES_PER_ELEMENT = {FORWARD: 56, TRAINING: 96}


class Outcome(NamedTuple):
    values: torch.Tensor
    indices: torch.Tensor | None = None
    gradient: torch.Tensor | None = None

    @classmethod
    def of(cls, result: Any) -> "Outcome":
        """Name the parts of what a step returned, and bring them to the CPU."""
        values, *others = result if isinstance(result, tuple) else (result,)
        return cls(values.detach().cpu(), *(None if part is None else part.cpu() for part in others))

    def answer(self) -> Answer:
        return Answer((name, part) for name, part in self._asdict().items() if part is not None)


class Tensors(NamedTuple):
    input: torch.Tensor
    output_gradient: torch.Tensor | None = None

    def map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "Tensors":
        gradient = self.output_gradient
        return Tensors(function(self.input), None if gradient is None else function(gradient))

    def grad_mode(self) -> torch.set_grad_enabled:
        """The context in which a model with weights runs on these tensors."""
        return torch.set_grad_enabled(self.output_gradient is not None)

    def step(self, function: Callable[[torch.Tensor], Any]) -> Callable[[], Any]:
        """The unit of timing: `function` on the input, then its backward if there is a gradient."""
        if self.output_gradient is None:
            return partial(function, self.input)
        input, gradient = self.input.detach().requires_grad_(), self.output_gradient

        def forward_and_backward() -> Any:
            result = function(input)
            values, indices = result if isinstance(result, tuple) else (result, None)
            return values, indices, torch.autograd.grad(values, input, gradient)[0]

        return forward_and_backward


@dataclass(frozen=True)
class Case:
    workload: Workload
    layout: str = NCHW
    direction: str = FORWARD
    dtype: torch.dtype = torch.float32

    def __str__(self) -> str:
        return f"{self.workload.name} ({self.layout})"

    @property
    def bytes_needed(self) -> int:
        workload = self.workload
        needed = workload.elements * BYTES_PER_ELEMENT[self.direction]
        if workload.kind == "conv" and self.dtype != torch.float32:  # Stock unfolds each group's windows.
            _, *taps = workload.kwargs["weight"]["shape"]
            places = math.prod(workload.output_shape) // workload.output_shape[-workload.rank - 1]
            needed += places * math.prod(taps) * self.dtype.itemsize
        return needed

    @property
    def function(self) -> Callable[[torch.Tensor], Any]:
        return self.workload.bound(self.dtype)

    def tensors(self) -> Tensors:
        generator = torch.Generator().manual_seed(0)

        def random(shape: tuple[int, ...]) -> torch.Tensor:
            memory_format = memory_format_of(self.layout, len(shape))
            return torch.randn(shape, generator=generator).to(self.dtype, memory_format=memory_format)

        input = random(self.workload.shape)
        if self.workload.quantized:
            dtype = getattr(torch, self.workload.quantized)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Recent releases of torch deprecate quantized tensors.
                zero = 128 if dtype == torch.quint8 else 0
                return Tensors(torch.quantize_per_tensor(input.float(), 1 / 32, zero, dtype))
        return Tensors(input, random(self.workload.output_shape) if self.direction == TRAINING else None)


def memory_format_of(layout: str, dimensions: int) -> torch.memory_format:
    if layout == NCHW:
        return torch.contiguous_format
    return torch.channels_last if dimensions == 4 else torch.channels_last_3d


def cases_of(
    workloads: list[Workload],
    layouts: tuple[str, ...] = LAYOUTS,
    direction: str = FORWARD,
    dtype: torch.dtype = torch.float32,
) -> list[Case]:
    """Each workload in each of `layouts` that it has. Quantized ones have no backward."""
    return [
        Case(workload, layout, direction, dtype)
        for layout in layouts
        for workload in workloads
        if layout == NCHW or workload.has_channels_last
        if direction == FORWARD or not workload.quantized
    ]
