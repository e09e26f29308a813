"""The ways to run a model. Each turns a trial of the model as it is into its own, or raises `Unsuited`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import dnnl_ops
from dnnl_ops.comparison.isolation import Original
from dnnl_ops.comparison.result import LOSSY
from dnnl_ops.comparison.survey import Survey
from dnnl_ops.comparison.trial import Trial
from dnnl_ops.measure.answers import tensors
from dnnl_ops.measure.text import first_line
from dnnl_ops.versions import require_torch, torch_is_old

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


class Unsuited(Exception):
    """A way that does not apply to this model."""


def channels_last(trial: Trial, original: Original, survey: Survey) -> Trial:
    model, arguments = trial.call.model, trial.call.arguments
    weights = list(model.parameters()) if isinstance(model, nn.Module) else []
    images = [value for value in arguments if isinstance(value, Tensor)]
    ranks = [_FORMATS.keys() & {tensor.dim() for tensor in group} for group in (weights, images)]
    if not any(ranks):
        raise Unsuited("no weight or argument has 4 or 5 dimensions")
    if len(ranks[0]) > 1:
        raise Unsuited("the model has weights of both 4 and 5 dimensions")
    if survey.hazard:
        raise Unsuited(f"{survey.hazard}, on which PyTorch can crash in this layout")
    rank = max(ranks[0] or ranks[1])
    layout, lines = _FORMATS[rank], []
    if ranks[0]:
        if model is original.call.model:
            raise Unsuited("the model cannot be copied")
        model.to(memory_format=layout)  # type: ignore[attr-defined]
        lines.append(f"model = model.to(memory_format={layout})")
    if rank in ranks[1]:
        lines.append(f"x = x.contiguous(memory_format={layout})  # each {rank}-D input")

    def convert(value: Any) -> Any:
        fits = isinstance(value, Tensor) and value.dim() == rank
        return value.contiguous(memory_format=layout) if fits else value

    return replace(trial, convert=convert, code="\n".join(lines))


@contextmanager
def _patched(*levels: str) -> Iterator[None]:
    with ExitStack() as stack:
        for level in levels:
            stack.enter_context(dnnl_ops.patch(level))
        yield


def patch(trial: Trial, original: Original, survey: Survey) -> Trial:
    """With the aten level too, but only if that reaches more calls, as it does in a scripted model."""
    functional = replace(trial, context=partial(_patched, "functional"), code="dnnl_ops.patch()")
    if torch_is_old():
        return functional
    code = 'dnnl_ops.patch()\ndnnl_ops.patch(level="aten")'
    both = replace(trial, context=partial(_patched, "functional", "aten"), code=code)
    more = _calls_reached(both, original) > _calls_reached(functional, original)
    return both if more else functional


def _calls_reached(trial: Trial, original: Original) -> int:
    original.restore()
    with trial.context(), dnnl_ops.record() as report:
        replace(trial, call=original.copy()).run()
    return sum(row.calls for row in report.rows if row.direction == "forward")


def optimize(trial: Trial, original: Original, survey: Survey, **options: Any) -> Trial:
    if not trial.call.own_modules:
        raise Unsuited("it takes a module, a pipeline or one of their methods, not a function")
    if trial.trains:
        raise Unsuited("it is for inference only")
    try:
        call = trial.call.with_owner(dnnl_ops.optimize(trial.call.owner, **options))
    except ValueError as error:  # It is in training mode.
        raise Unsuited(first_line(error)) from None
    name = "model" if isinstance(trial.call.owner, nn.Module) else "pipeline"
    arguments = ", ".join([name, *(f'{key}="{value}"' for key, value in options.items())])
    return replace(trial, call=call, code=f"{name} = dnnl_ops.optimize({arguments})")


def compile(trial: Trial, original: Original, survey: Survey) -> Trial:
    try:
        require_torch('the "dnnl" backend')
    except RuntimeError as error:
        raise Unsuited(str(error)) from None
    call = trial.call._replace(model=torch.compile(trial.call.model, backend="dnnl"))
    return replace(trial, call=call, code='model = torch.compile(model, backend="dnnl")')


def require_cpu(original: Original) -> None:
    weights = [weight for module in original.call.modules for weight in module.parameters()]
    for tensor in [*weights, *tensors(original.call.arguments)]:
        if not tensor.is_cpu:
            raise ValueError(f"compare needs the model and its arguments on the CPU, not on {tensor.device}")


WAYS: dict[str, Callable[[Trial, Original, Survey], Trial]] = {
    "channels_last": channels_last,
    "patch": patch,
    "optimize": optimize,
    **{name: partial(optimize, precision=name) for name in LOSSY},
    "compile": compile,
}
