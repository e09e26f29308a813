"""`torch.compile` for contestants."""

import os
import shutil
import types
from collections.abc import Callable
from typing import Any

import torch

from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.torch_private.bench import inductor_settings, keep_compile_workers_off
from dnnl_ops.versions import torch_is_old


def compile_alone(function: Callable[..., Any], backend: str) -> Callable[..., Any]:
    """Compile `function` for one shape, sharing no compiled code with any other contestant."""
    if backend == "dnnl" and torch_is_old():
        raise CannotRun(f'the "dnnl" backend needs a newer torch than {torch.__version__}')
    compiler = os.environ.get("CXX", "g++")  # Inductor's own choice.
    if shutil.which(compiler) is None:
        raise CannotRun(f"needs a C++ compiler, and {compiler} was not found")
    keep_compile_workers_off()

    def call(*inputs: torch.Tensor) -> Any:
        return function(*inputs)

    # Dynamo keeps its results on the code object. A shared one would serve a frozen contestant with a plain
    # one's graph, and run eagerly from the ninth case on.
    own = types.FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__)
    return torch.compile(own, backend=backend, dynamic=False)


def warmed(step: Callable[[], Any], *, freezing: bool = False) -> Callable[[], Any]:
    """Run a step for the first time, which compiles it."""
    with inductor_settings(freezing=freezing):
        step()
    return step
