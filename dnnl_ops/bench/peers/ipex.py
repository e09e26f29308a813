"""Intel Extension for PyTorch (IPEX), in a process of its own.

Importing IPEX replaces torch's average pooling and mean kernels for good, so stock cannot be timed beside it.
It is never imported on a torch release other than its own, where it ends the process.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from typing import Any

import torch

from dnnl_ops.bench.case import Case, Tensors
from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.worker import Worker
from dnnl_ops.measure.timing import Contestant

PACKAGE = "intel-extension-for-pytorch"
EAGER, OPTIMIZED, FROZEN = "ipex", "ipex-optimize", "ipex-frozen"

# Makes a module and its tensors. It is sent to the other process, so it must pickle.
Subject = Callable[[], tuple[torch.nn.Module, Tensors]]


def contestants() -> list[str]:
    """IPEX's contestants, or none if it is not installed."""
    return [EAGER, OPTIMIZED, FROZEN] if any(metadata.distributions(name=PACKAGE)) else []


@cache
def _worker() -> Worker:
    return Worker()


def host(name: str, make: Callable[[], Contestant]) -> Contestant:
    release = metadata.version(PACKAGE).split(".")[:2]
    if release != torch.__version__.split(".")[:2]:
        raise CannotRun(f"this IPEX needs torch {'.'.join(release)}, not {torch.__version__}")
    return _worker().host(name, make)


def prepare(name: str, subject: Subject) -> Contestant:
    return host(name, partial(_prepare_here, name, subject))


def on_case(name: str, case: Case, _: Tensors) -> Contestant:
    return prepare(name, partial(_call_subject, case))


class _Call(torch.nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.function = case.function

    def forward(self, input: torch.Tensor) -> Any:
        return self.function(input)


def _call_subject(case: Case) -> tuple[torch.nn.Module, Tensors]:
    return _Call(case).eval(), case.tensors()


def _prepare_here(name: str, subject: Subject) -> Contestant:
    module, tensors = subject()
    with tensors.grad_mode():
        return warmed(tensors.step(transformed(name, module, tensors.input)), tensors.grad_mode)


def transformed(name: str, module: torch.nn.Module, *example: torch.Tensor) -> torch.nn.Module:
    """Only for the process that `host` starts."""
    import intel_extension_for_pytorch as ipex

    if name != EAGER:
        module = ipex.optimize(module)
    return torch.jit.freeze(torch.jit.trace(module, example, check_trace=False)) if name == FROZEN else module


def warmed(step: Callable[[], Any], context: Any) -> Contestant:
    for _ in range(3):  # TorchScript profiles a graph's first runs, and then optimises it.
        step()
    return Contestant(step, context)
