"""Record a module's forward. A submodule that carries hooks or cannot be traced stays one call."""

import gc
import random
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate
from torch.fx.proxy import GraphAppendingTracer, TraceError
from torch.overrides import TorchFunctionMode, is_tensor_method_or_property

from dnnl_ops.compile.inference.graph import Graph, call_module
from dnnl_ops.compile.inference.proxy import Proxy
from dnnl_ops.compile.inference.state import State
from dnnl_ops.routing.guard import this_call
from dnnl_ops.torch_private.modules import hooks, intercept_calls

_METADATA = {"__get__", "__len__", "data_ptr", "dim", "is_inference", "is_floating_point", "numel", "size"}


class Tracer(GraphAppendingTracer):
    graph: Graph

    def __init__(self, root: nn.Module) -> None:
        super().__init__(Graph())
        self.root = root
        self.inlined: list[nn.Module] = [root]
        self.called: list[nn.Module] = []
        self._proxies: list[weakref.ref[Proxy]] = []
        self._own_tensors: set[int] = set()
        self._thread = threading.get_ident()

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Fill `graph`, whose inputs are the tensors among these arguments, or raise. Changes no module."""
        with intercept_calls(self.root.modules(), self._on_call):
            state, generator = State(self.root.modules()), random.getstate()
            self._own_tensors = set(map(id, state.tensors))
            was_inside, this_call.routed = (
                this_call.routed,
                True,
            )  # The patch has nothing to do.
            try:
                self._run(args, kwargs)
                if state.changed() or random.getstate() != generator or self._has_leaked():
                    raise TraceError("the forward has effects that a graph would not repeat")
            finally:
                this_call.routed = was_inside
                state.restore()
                random.setstate(generator)

    def _has_leaked(self) -> bool:
        """Whether something has kept a stand-in. Unpacking one, or a caught error, leaves it in a cycle."""
        for generation in range(3):
            if all(proxy() is None for proxy in self._proxies):
                return False
            gc.collect(generation)
        return any(proxy() is not None for proxy in self._proxies)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        def stand_in(value: Any) -> Any:
            name = f"input_{len(self._proxies)}"
            return self.proxy(self.graph.placeholder(name)) if isinstance(value, Tensor) else value

        inputs = [stand_in(value) for value in args]
        named = {name: stand_in(value) for name, value in kwargs.items()}
        with _RecordTensorCalls(self):
            result = type(self.root).forward(self.root, *inputs, **named)
        self.graph.output(self.create_arg(result))

    def _on_call(self, module: nn.Module, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return call(*args, **kwargs)
        if not hooks(module) and not isinstance(module, torch.jit.ScriptModule):
            last = next(iter(reversed(self.graph.nodes)), None)
            marks = len(self.inlined), len(self.called)
            state = State([module])
            try:
                result = module.forward(*args, **kwargs)
                if not state.changed():
                    self.inlined.append(module)
                    return result
            except Exception:  # Whatever a forward raises on stand-ins, it may well run on tensors.
                pass
            state.restore()
            del self.inlined[marks[0] :], self.called[marks[1] :]
            self._erase_after(last)
        if not _is_immutable((*args, *kwargs.values())):
            raise TraceError("an untraced module could change its argument")
        self.called.append(module)
        return self.create_proxy("call_function", call_module, (module, *args), kwargs)

    def _erase_after(self, last: fx.Node | None) -> None:
        for node in reversed(self.graph.nodes):
            if node is last or node.op == "placeholder":
                break
            self.graph.erase_node(node)

    def proxy(self, node: fx.Node) -> Proxy:
        proxy = Proxy(node, self)
        self._proxies.append(weakref.ref(proxy))
        return proxy

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        if torch.is_autocast_enabled("cpu"):
            raise TraceError("a graph would not repeat autocast")
        return super().create_node(*args, **kwargs)

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, fx.Proxy):
            return a.node
        if isinstance(a, nn.Module) or id(a) in self._own_tensors:
            return self.graph.hold(a)
        if type(a) is OrderedDict:
            return self.create_node("call_function", OrderedDict, (self.create_arg(dict(a)),), {})
        if is_dataclass(a) or (isinstance(a, dict | list) and type(a) not in (dict, list)):
            raise TraceError(f"a graph cannot rebuild a {type(a).__name__}")
        return super().create_arg(a)


class _RecordTensorCalls(TorchFunctionMode):
    """Records calls on weights and factory calls too. fx would run them once, and keep the result."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        operands: list[Any] = []
        map_aggregate((args, kwargs), operands.append)
        is_factory = getattr(torch, name, None) is func and not isinstance(func, type)
        if name in _METADATA or not (is_factory or any(isinstance(x, fx.Proxy | Tensor) for x in operands)):
            result = func(*args, **kwargs)
            if isinstance(result, Tensor):
                raise TraceError(f"{name} made a tensor outside the graph")
            return result
        if name == "__set__":
            raise TraceError("an attribute of a tensor cannot be set")
        if is_tensor_method_or_property(func):
            return self._tracer.create_proxy("call_method", name, args, kwargs)
        return self._tracer.create_proxy("call_function", func, args, kwargs)


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return not isinstance(value, list | dict)
