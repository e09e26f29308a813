"""Finds the ATen calls behind each node of Dynamo's graph, and from those what it changes and shares."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from dnnl_ops.inference.ops.table import BODIES, READERS
from dnnl_ops.inference.runtime.interpreter import evaluate, name_of
from dnnl_ops.torch_private import aten
from dnnl_ops.torch_private.dynamo import NeedsFixedSizes, example

# These return their input or a copy, by its strides. The tracer's strides are not always the true ones.
_MAY_ALIAS = ("reshape", "reshape_as", "flatten", "contiguous")
_HARMLESS = ("_log_api_usage_once", "_assert", "_check", "_check_with", "_assert_scalar")
_DATA_DEPENDENT = "a size depends on a tensor's values"


@dataclass
class Effects:
    """Memory is named by numbers, which a tensor shares with all that may be its views."""

    value: Any  # made of fake tensors
    calls: list[aten.AtenCall] = field(default_factory=list)
    obstacle: str = ""  # why the calls are not known. Such a node may do anything to its inputs.
    holds: set[int] = field(default_factory=set)  # the memory of its results
    creates: set[int] = field(default_factory=set)
    writes: set[int] = field(default_factory=set)
    is_random: bool = False
    is_foreign: bool = False  # whether it may change more than its inputs


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def may_record_gradients(graph: Graph) -> bool:
    switches = (node.args[0] for node in graph.nodes if name_of(node) == "_set_grad_enabled")
    tensors = (tensor for node in graph.nodes for tensor in tensors_in(example(node)))
    return (torch.is_grad_enabled() or any(switches)) and any(tensor.requires_grad for tensor in tensors)


def find_effects(graph: Graph, given: set[Node]) -> dict[Node, Effects]:
    """`given` has the nodes that only fetch a weight or compute a size."""
    effects: dict[Node, Effects] = {}
    roots: dict[int, int] = {}
    autocasts: list[Any] = []  # the forward's own, which are open
    fixed = set(given)  # These need only weights, and run when first needed, under whatever autocast.
    switches_autocast = any(name_of(node) == "_enter_autocast" for node in graph.nodes)
    is_recorded = may_record_gradients(graph)

    def memory(value: Any) -> set[int]:
        storages = (aten.storage_of(tensor) for tensor in tensors_in(value) if aten.is_plain(tensor))
        return {roots.get(storage, storage) for storage in storages}

    for node in graph.nodes:
        own = effects[node] = Effects(example(node))
        if node.op in ("placeholder", "get_attr", "output") or node in given:
            own.holds = memory(own.value)
            continue
        values = [effects[source].value for source in node.all_input_nodes]
        reads = memory(values)
        if name_of(node) in ("_enter_autocast", "_exit_autocast"):
            autocasts = [*autocasts, node] if name_of(node) == "_enter_autocast" else autocasts[:-1]
        own.obstacle = _obstacle(node, [own.value, *values], is_recorded)
        if not own.obstacle:
            with ExitStack() as modes:
                for entry in autocasts:
                    modes.enter_context(torch.autocast(*entry.args))
                _record(node, own, effects)
        if fixed.issuperset(node.all_input_nodes):
            fixed.add(node)
            if switches_autocast and reads and memory(own.value) - reads:
                own.obstacle = "it computes a constant, and the forward switches autocast"
        for call in own.calls:
            own.writes |= memory(list(aten.written_by(call)))
            own.is_random |= (
                torch.Tag.nondeterministic_seeded in call.op.tags and call.arguments.get("dropout_p") != 0
            )
            if call.op.overloadpacket.__name__ == "squeeze":
                _guard_rank(call)
            if call.op.overloadpacket.__name__ in _MAY_ALIAS and (base := memory(call.args[0])):
                roots[aten.storage_of(call.result)] = base.pop()
        own.holds = memory(own.value)
        if own.obstacle:
            own.holds, own.writes = own.holds | reads, reads
            own.is_foreign = own.obstacle != _DATA_DEPENDENT
        else:
            own.creates = own.holds - reads
            own.writes &= reads
    return effects


def _guard_rank(call: aten.AtenCall) -> None:
    """A trace takes a variable size for more than 1, with no guard. Asking makes one."""
    shape, dims = call.args[0].shape, call.arguments.get("dim")
    chosen = range(len(shape)) if dims is None else [dims] if isinstance(dims, int) else dims
    if shape and len(shape) - sum(bool(shape[dim] == 1) for dim in chosen) != call.result.ndim:
        raise NeedsFixedSizes


def _obstacle(node: Node, values: list[Any], is_recorded: bool) -> str:
    tensors = list(tensors_in(values))
    home = (getattr(node.target, "__module__", None) or "torch").split(".")
    if (
        aten.is_opaque(node.target)
        or home[0] not in ("torch", "_operator", "math", "builtins")
        or "out" in node.kwargs
    ):
        return "plans have no such step"
    if not all(map(aten.is_plain, tensors)):
        return "plans hold only dense tensors on the CPU"
    if is_recorded and any(tensor.requires_grad for tensor in tensors):
        return "it needs a gradient"
    if aten.depends_on_data(values):
        return _DATA_DEPENDENT
    return "" if tensors or name_of(node) in _HARMLESS else "it may change a setting"


def _record(node: Node, own: Effects, effects: dict[Node, Effects]) -> None:
    fake = next(tensors_in([effects[x].value for x in (node, *node.all_input_nodes)]), None)
    if fake is None:
        return

    def see(call: aten.AtenCall) -> None:
        if call.op is torch.ops.aten.detach_.default:  # `torch.tensor` ends with it.
            return
        if (
            torch.Tag.inplace_view in call.op.tags
        ):  # The nodes before it no longer have the shapes that they had.
            for other in effects.values():
                if any(tensor is call.args[0] for tensor in tensors_in(other.value)):
                    other.value, other.obstacle = None, "its shape is changed in place"
        own.calls.append(call)

    try:
        value = aten.record_calls(
            lambda: evaluate(node, lambda source: effects[source].value), fake, READERS, BODIES, see
        )
    except Exception:  # PyTorch runs it, whatever a fake tensor makes of it.
        logging.getLogger("dnnl_ops.optimize").debug("%s cannot be read", node, exc_info=True)
        value = None
        own.obstacle = "plans have no such step"
    if value is not None and [x.dtype for x in tensors_in(value)] != [x.dtype for x in tensors_in(own.value)]:
        own.obstacle = "autocast acts inside it"
    is_unseen = not own.calls and not any(True for _ in tensors_in(value))
    if (
        own.obstacle
        or is_unseen
        or any(x.op.namespace != "aten" or torch.Tag.inplace_view in x.op.tags for x in own.calls)
    ):
        own.calls, own.obstacle = [], "plans have no such step"
    else:
        own.value = value
