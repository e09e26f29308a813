"""One way's copy of the user's call, ready to be checked and timed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dnnl_ops.comparison.isolation import Call
from dnnl_ops.measure.answers import GRADIENT, Answer, answer_of, tensors


class Run(NamedTuple):
    seconds: float
    call: Call
    output: Any
    gradients: list[Tensor]

    def answer(self) -> Answer:
        """What a function that returns nothing leaves in its arguments is its answer."""
        answer = answer_of(self.output, "the output") or answer_of(self.call.arguments, "the arguments")
        if self.gradients:  # As one vector: some are zero but for rounding, as a bias before a batch norm.
            answer[GRADIENT] = torch.cat([part.flatten() for part in answer_of(self.gradients, "").values()])
        return answer


@dataclass
class Trial:
    call: Call
    code: str = ""
    """What the user writes to run their model in this way."""
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    convert: Callable[[Any], Any] | None = None
    """Applied to each argument, as part of the timed work."""
    trains: bool = False
    shared_modules: Callable[[], list[nn.Module]] = list
    _output_gradients: dict[tuple[Any, ...], Tensor] = field(default_factory=dict)

    def run(self, watcher: AbstractContextManager[Any] | None = None) -> Run:
        """One step on new copies of the arguments. Call it inside `context`."""
        call = self.call.with_new_arguments()
        with torch.set_grad_enabled(self.trains), watcher or nullcontext():
            start = perf_counter()
            model, args, kwargs = call.map(self.convert) if self.convert else call
            output = model(*args, **kwargs)
            seconds = perf_counter() - start
            outputs = [part for part in tensors(output) if part.requires_grad] if self.trains else []
            if not outputs or not (leaves := self._leaves(call)):
                return Run(seconds, call, output, [])
            seeds = [self._output_gradient(*numbered) for numbered in enumerate(outputs)]
            start = perf_counter()
            found = torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)
            seconds += perf_counter() - start
        return Run(seconds, call, output, [gradient for gradient in found if gradient is not None])

    def _leaves(self, call: Call) -> list[Tensor]:
        parameters = [p for module in call.modules + self.shared_modules() for p in module.parameters()]
        candidates = {id(tensor): tensor for tensor in [*parameters, *tensors(call.arguments)]}
        return [tensor for tensor in candidates.values() if tensor.requires_grad]

    def _output_gradient(self, number: int, output: Tensor) -> Tensor:
        """The same random numbers in every way. Ones would give a zero gradient after a normalisation."""
        key = number, output.shape, output.dtype
        if key not in self._output_gradients:
            values = torch.randn(output.shape, generator=torch.Generator().manual_seed(number))
            self._output_gradients[key] = torch.empty_like(output).copy_(values)
        return self._output_gradients[key]
