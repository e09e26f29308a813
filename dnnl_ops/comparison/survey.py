"""One watched call of the model as it is: where its time goes, and whether channels_last is safe for it."""

import sys
from collections import defaultdict
from contextlib import nullcontext, suppress
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dnnl_ops.comparison.trial import Trial

_CONVOLUTION_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation")
_NAMES = {"grad": "the backward pass", "backward": "the backward pass", "__getitem__": "indexing"}


class Survey(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = defaultdict(float)
        self.hazard = ""
        """Why channels_last must not be tried."""

    @classmethod
    def of(cls, trial: Trial) -> "Survey":
        survey = cls()
        # A compiled model would be compiled anew, with the survey in it. Asking for a stance imports Dynamo.
        eager = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
        with eager, suppress(Exception):  # What cannot be watched can still be timed.
            trial.run(survey)
        return survey

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = perf_counter()
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", type(func).__name__)
        self.seconds[_NAMES.get(name) or name.strip("_")] += perf_counter() - start
        if func in (torch.conv2d, torch.conv3d):
            named = dict(zip(_CONVOLUTION_ARGUMENTS, args, strict=False)) | (kwargs or {})
            self.hazard = self.hazard or _hazard(result, **named)
        return result

    def shares(self, seconds: float) -> list[tuple[str, float]]:
        """Each op's share of a call that takes `seconds` unwatched, the costliest first."""
        total = max(seconds, sum(self.seconds.values()))
        return sorted(((op, time / total) for op, time in self.seconds.items()), key=lambda op: -op[1])


def _hazard(
    output: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    **_: Any,
) -> str:
    """oneDNN's channels_last convolutions can end the process, or go wrong, on these shapes."""
    kernel = weight.shape[2:]
    rank = len(kernel)

    def per_axis(value: Any) -> list[int]:
        values = list(value) if isinstance(value, (list, tuple)) else [value]
        return values * rank if len(values) == 1 else values

    strides, dilations = per_axis(stride), per_axis(dilation)
    if output.shape[-1] == 1 and strides[-1] > 1:
        return "a strided convolution has one output column"
    if isinstance(padding, str):
        padding = [(k - 1) * d // 2 * (padding == "same") for k, d in zip(kernel, dilations, strict=True)]
    sizes = input.shape[-rank:], output.shape[-rank:]
    for size, outputs, k, s, p, d in zip(*sizes, kernel, strides, per_axis(padding), dilations, strict=True):
        starts = range(-p, outputs * s - p, s)
        if not all(any(0 <= start + tap * d < size for tap in range(k)) for start in starts):
            return "a convolution has windows that see only padding"
    return ""
