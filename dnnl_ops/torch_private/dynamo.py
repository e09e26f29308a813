"""Dynamo as a way to capture one function, apart from the user's `torch.compile`. It loads on first use."""

import builtins
import weakref
from collections.abc import Callable, Sequence
from itertools import count
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.fx import GraphModule, Node

from dnnl_ops.torch_private.shortcuts import optional

MODULE_IN_GUARDS = "L['module']"
native_pad = torch._C._nn.pad  # Dynamo traces through F.pad, and records this.
_numbers = count()
_SETTINGS = {
    "recompile_limit": 1000,  # The caller keeps its own count.
    "accumulated_recompile_limit": 1000,
    "specialize_float": True,
    "allow_unspec_int_on_nn_module": True,  # A counter then becomes a variable.
    "use_numpy_random_stream": True,  # Else NumPy's random numbers would come from torch's generator.
    "skip_nnmodule_hook_guards": False,
    "record_runtime_overhead": False,
    "suppress_errors": False,
    "error_on_recompile": False,
    "assume_static_by_default": True,
    "automatic_dynamic_shapes": True,
}


def _forward(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not is_dynamo_compiling():
        return NotImplemented
    return type(module).forward(module, *args, **kwargs)


class Frame:
    """A function that calls a module's forward.

    Dynamo keeps its graphs, its limits and its knowledge of varying sizes with a function's code. This one
    has code of its own, and is captured whole, so nothing is left on the code of the user's classes.
    """

    def __init__(self) -> None:
        from torch._dynamo import eval_frame

        code = _forward.__code__.replace(co_name=f"optimized_{next(_numbers)}")
        names = {"__builtins__": builtins, "__name__": __name__, "is_dynamo_compiling": is_dynamo_compiling}
        self._function = FunctionType(code, names)
        # Runs a graph whose guards hold, or gives NotImplemented. It never compiles.
        self.replay: Callable[..., Any] = torch._dynamo.run(self._function)
        weakref.finalize(self, _release, eval_frame.reset_code, code, names).atexit = False

    def compile(self, backend: Any, is_covered: Callable[[str], bool], *args: Any) -> Any:
        """Capture and run a call. The graph gets no guard on an expression that is covered."""
        from torch._dynamo import config
        from torch.fx.experimental import _config as shapes

        tests = [is_covered]  # Dynamo keeps the filter, which must not keep the model.

        def keep(guards: Sequence[Any]) -> list[bool]:
            return [not tests[0](guard.orig_guard.name) for guard in guards]

        settings = {name: value for name, value in _SETTINGS.items() if hasattr(config, name)}
        try:
            with config.patch(settings), shapes.patch(use_duck_shape=False):  # type: ignore[attr-defined]
                compiler = torch._dynamo.optimize(backend, nopython=True, guard_filter_fn=keep)
                try:
                    return compiler(self._function)(*args)
                except torch._dynamo.exc.Unsupported as error:
                    # Dynamo passes over most of torch's own Python, such as `torch.jit.isinstance`.
                    if "marked as skipped" not in str(error) or not hasattr(config, "dont_skip_tracing"):
                        raise
                with config.patch(dont_skip_tracing=True):
                    return compiler(self._function)(*args)
        finally:
            tests.clear()

    @staticmethod
    def is_invalid_call(error: Exception) -> bool:
        """Whether an op refused its arguments while Dynamo traced it."""
        is_op_s = isinstance(error, torch._dynamo.exc.TorchRuntimeError)
        return is_op_s or "Observed exception" in str(error)


def _release(reset_code: Callable[..., None], code: Any, names: dict[str, Any]) -> None:
    """The collector cannot see through code objects, so it would never free their graphs."""
    reset_code(code)
    for name in names:
        names[name] = None


def fix_inputs(
    module: GraphModule, inputs: list[Any], is_fixed: Callable[[str, Any], bool]
) -> Callable[[tuple[Any, ...]], Sequence[Any]]:
    """Turn inputs into attributes of the graph, if `is_fixed(expression, value)`.

    Dynamo writes the code that fetches the inputs after its backend returns, so it then fetches only those
    that are left. Should it pass all of them nonetheless, the function that is returned picks those out.
    """
    graph, kept = module.graph, []
    placeholders = graph.find_nodes(op="placeholder")
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for index, (node, value) in enumerate(zip(placeholders, inputs, strict=True)):
        name = node.meta["grapharg"].source.name
        if not is_fixed(name() if callable(name) else name, value):
            kept.append(index)
            continue
        vars(module)[f"fixed_{index}"] = value
        with graph.inserting_before(first):
            attribute = graph.create_node("get_attr", f"fixed_{index}")
        attribute.meta["example_value"] = example(node)
        node.replace_all_uses_with(attribute)
        graph.erase_node(node)
    return lambda values: values if len(values) == len(kept) else [values[index] for index in kept]


def example(node: Node) -> Any:
    """The fake tensor or number that stood for a node's result while Dynamo traced."""
    return node.meta.get("example_value")


def is_plain(value: Any) -> bool:
    """Whether it stands for an ordinary tensor, and not for a subclass or a transform's wrapper."""
    is_fake = type(value) is torch._subclasses.FakeTensor
    return is_fake and not torch._C._functorch.is_functorch_wrapped_tensor(value)


def was_written(node: Node) -> bool:
    """Whether the graph changes this tensor in place. For a view, ask about its base."""
    value = example(node)
    is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
    if any(is_alias(value, example(source)) for source in node.all_input_nodes):
        return False
    return value.is_inference() or value._version != 0


def hint(size: Any) -> int | None:
    """A size in the traced call, with no guard on it. One that depends on data has none."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _counts_attribute_changes(version: Callable[[dict[str, Any]], Any]) -> bool:
    module = nn.Identity()
    attributes = vars(module)
    before = version(attributes)
    module.training = False
    return bool(version(attributes) != before)


def _always_new(dictionary: dict[str, Any]) -> object:
    return object()


# A value that differs whenever the dictionary has changed.
dictionary_version = optional("torch._C:_dynamo.guards.dict_version", _always_new)
if not _counts_attribute_changes(dictionary_version):
    dictionary_version = _always_new
