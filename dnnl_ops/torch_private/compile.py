"""Inductor has no public way to be extended. Importing this module does not load it."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.fx import Graph, GraphModule

# Takes a traced graph, its example inputs and Inductor's settings for it; returns a function.
Compiler = Callable[[GraphModule, list[Any], dict[str, Any]], Any]
Table = dict[Any, Callable[..., Any]]


def settings_for(mode: str | None, options: dict[str, Any] | None) -> dict[str, Any]:
    """`torch.compile`'s `mode` and `options` as Inductor's settings, checked as its default backend does."""
    return torch._TorchCompileInductorWrapper(mode, options, None).config


def compile_as_stock(module: GraphModule, inputs: list[Any], mode: str | None, options: Any) -> Any:
    """What `torch.compile`'s default backend does with a graph."""
    return torch._TorchCompileInductorWrapper(mode, options, None)(module, inputs)


class Decompositions(Table):
    """Inductor's table for taking ops apart while it traces, changed by the module-level function `extend`.

    Inductor pickles the table into each cache key, and caches nothing if it cannot, as with its own entries.
    So this one pickles as its recipe.
    """

    def __init__(self, extend: Callable[[Table], Table]) -> None:
        from torch._inductor.decomposition import select_decomp_table

        super().__init__(extend(dict(select_decomp_table())))
        self.extend = extend

    def __reduce__(self) -> tuple[Any, ...]:
        return Decompositions, (self.extend,)


def memory_format_of(tensor: torch.Tensor) -> torch.memory_format:
    """What aten's kernels call `suggest_memory_format`, which Python has only here."""
    return suggest_memory_format(tensor)


def stands_for_a_plain_tensor(example: Any) -> bool:
    """Whether a value in Dynamo's graph is neither a subclass nor wrapped by torch.func."""
    return type(example) is torch._subclasses.FakeTensor


def with_cacheable(settings: dict[str, Any], functions: Iterable[Any], version: str) -> dict[str, Any]:
    """The settings, with leave to cache graphs that call these functions, and not only torch's."""
    from torch._inductor import config

    name = "unsafe_marked_cacheable_functions"
    ours = {f"{function.__module__}.{function.__name__}": version for function in functions}
    return settings | {name: settings.get(name, getattr(config, name)) | ours}


def with_pass(settings: dict[str, Any], rewrite: Callable[[Graph], None], cache_key: str) -> dict[str, Any]:
    """The settings, with a pass on the forward-and-backward graph, ahead of the user's own.

    It runs after Inductor's patterns, which look for attention in permutes that it might cancel.
    """
    from torch._inductor import config
    from torch._inductor.custom_graph_pass import CustomGraphPass

    class Pass(CustomGraphPass):
        def __call__(self, graph: Graph) -> None:
            rewrite(graph)

        def uuid(self) -> str:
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
    table: Decompositions | None = None,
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
