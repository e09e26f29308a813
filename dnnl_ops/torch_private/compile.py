"""Inductor has no public way to be extended. Importing this module does not load it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule

# Takes a traced graph, its example inputs and Inductor's settings for it; returns a function.
Compiler = Callable[[GraphModule, list[Any], dict[str, Any]], Any]


def settings_for(mode: str | None, options: dict[str, Any] | None) -> dict[str, Any]:
    """`torch.compile`'s `mode` and `options` as Inductor's settings, checked as its default backend does."""
    return torch._TorchCompileInductorWrapper(mode, options, None).config


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A copy of the table by which Inductor takes ops apart while it traces."""
    from torch._inductor.decomposition import select_decomp_table

    return dict(select_decomp_table())


def with_pass(settings: dict[str, Any], rewrite: Callable[[Graph], None], cache_key: bytes) -> dict[str, Any]:
    """The settings, with a pass on the forward-and-backward graph, ahead of the user's own.

    It runs after Inductor's patterns, which look for attention in permutes that it might cancel.
    """
    from torch._inductor import config
    from torch._inductor.custom_graph_pass import CustomGraphPass

    class Pass(CustomGraphPass):
        def __call__(self, graph: Graph) -> None:
            rewrite(graph)

        def uuid(self) -> bytes:
            return cache_key

        def __deepcopy__(self, memo: Any) -> "Pass":
            return self

    name = "joint_custom_post_pass"
    theirs = settings.get(name, getattr(config, name)) or []
    return settings | {name: [Pass(), *(theirs if isinstance(theirs, list | tuple) else [theirs])]}


def compile_graph(
    module: GraphModule,
    inputs: list[Any],
    settings: dict[str, Any],
    table: dict[Any, Callable[..., Any]] | None = None,
    around: Callable[..., Any] | None = None,
) -> Any:
    """Inductor, with settings for this graph alone. The public `inductor.compile` takes nothing else.

    `around(generate, graph, inputs, **facts)` stands in for the last stage, `generate`, which turns a
    forward or backward ATen graph into a function of a list.
    """
    from functools import partial

    from torch._functorch import config
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    if around is None:
        return compile_fx(module, inputs, config_patches=settings, decompositions=table)
    # This cache would store the generated function without what `around` adds. Inductor's own still serves.
    with config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
        return compile_fx(module, inputs, partial(around, compile_fx_inner), settings, table)


def divert_default_backend(wanted: Callable[[GraphModule], bool], compiler: Compiler) -> None:
    """Make plain `torch.compile` hand these graphs to `compiler`. A device cannot register one."""
    backend = torch._TorchCompileInductorWrapper
    original = backend.__call__

    def call(self: Any, module: GraphModule, inputs: list[Any], **kwargs: Any) -> Any:
        if not wanted(module):
            return original(self, module, inputs, **kwargs)
        return compiler(module, inputs, self.config | (kwargs.get("config_patches") or {}))

    backend.__call__ = call  # type: ignore[method-assign,assignment]


def takes_a_list(function: Any) -> Any:
    """Tell AOTAutograd to pass the arguments as one list, which the function may empty to free them early."""
    function._boxed_call = True
    return function
