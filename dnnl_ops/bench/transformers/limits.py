"""What the machine can do at best, and how much of that a model asks for."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import nn

from dnnl_ops.measure.timing import Contestant
from dnnl_ops.native import library


class Work(NamedTuple):
    operations: float  # multiplications and additions, in float32
    bytes: float  # read

    def share(self, seconds: float) -> dict[str, float]:
        """Of the limit that this work comes nearer to."""
        arithmetic, memory = (done / seconds / most for done, most in zip(self, each_second(), strict=True))
        return {"of the peak": arithmetic} if arithmetic > memory else {"of memory's speed": memory}


@cache
def each_second() -> Work:
    def least_seconds(step: Callable[[], Any]) -> float:
        return min(Contestant(step).sample() for _ in range(5))

    arithmetic, weights = partial(library.multiply_add, 2**21), torch.ones(2**27)
    reading = partial(library.floor, weights, torch.empty(2**10))
    return Work(arithmetic() / least_seconds(arithmetic), weights.nbytes / least_seconds(reading))


def work_of(model: nn.Module, step: Callable[[], Any]) -> tuple[Any, Work]:
    """A step's result, and the work of its linear and convolution layers. Attention's is left out."""
    operations = read = 0

    def count(layer: nn.Module, _: Any, output: Any) -> None:
        nonlocal operations, read
        weight = getattr(layer, "weight", None)
        if isinstance(weight, torch.Tensor) and weight.dim() > 1 and not isinstance(layer, nn.Embedding):
            operations += 2 * weight.numel() * output.numel() // output.shape[-1 if weight.dim() == 2 else 1]
            read += weight.nbytes

    hooks = [layer.register_forward_hook(count) for layer in model.modules()]
    result = step()
    for hook in hooks:
        hook.remove()
    return result, Work(operations, read)
