"""Finds the functions that models write out in smaller ops: GELU, SiLU, RMS norm and rotary positions."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Graph, Node
from dnnl_ops.native.elementwise import Activation, Function
from dnnl_ops.native.norm import Norm, Reducer

Found = dict[str, Node]


def _either_order(*factors: Any) -> list[Any]:
    """Each way to multiply three things."""
    first, second, third = factors
    return [
        ("mul", ("mul", *pair), last)
        for *pair, last in (factors, (first, third, second), (second, third, first))
    ]


# A pattern is a name for any node, a number, or an op with patterns for its inputs.
_CUBIC = ("add", "x", ("mul", 0.044715, ("mul", ("square", "x"), "x")))
_ACTIVATIONS = [
    *(
        (Function.GELU_TANH, x)
        for x in _either_order(0.5, "x", ("add", 1.0, ("tanh", ("mul", math.sqrt(2 / math.pi), _CUBIC))))
    ),
    *((Function.GELU, x) for x in _either_order(0.5, "x", ("add", 1.0, ("erf", ("div", "x", math.sqrt(2)))))),
    (Function.SILU, ("mul", "x", ("sigmoid", "x"))),
    (Function.QUICK_GELU, ("mul", "x", ("sigmoid", ("mul", "x", "number")))),
]
_RMS = ("mul", "x", ("rsqrt", ("add", ("reduce", ("square", "x")), "number")))
_ROTARY = ("add", ("mul", "x", "cos"), ("mul", ("cat", ("neg", ("slice", "x")), ("slice", "x")), "sin"))


def recognize_idioms(graph: Graph) -> None:
    def rule(node: Node, uses: Counter[Node]) -> Node | None:
        if not node.dtype.is_floating_point:
            return None
        return _activation(node) or _rms_norm(node) if node.op == "mul" else _rotary(node)

    graph.rewrite(rule)


def _matches(pattern: Any, node: Node, found: Found) -> Iterator[Found]:
    """Each binding of names to nodes that fits.

    An op binds its own name too, to the last node that has it.
    """
    if isinstance(pattern, float):
        if (
            node.op == "scalar"
            and isinstance(node["value"], float)
            and math.isclose(node["value"], pattern, rel_tol=6e-8)
        ):
            yield found
    elif isinstance(pattern, str):
        is_number = node.op == "scalar" and isinstance(node["value"], float)
        if found.get(pattern, node) is node and (pattern != "number" or is_number):
            yield found | {pattern: node}
    elif pattern[0] == (node["activation"].function.name.lower() if node.op == "activation" else node.op):
        orders = (node.inputs, node.inputs[::-1]) if node.op in ("add", "mul") else (node.inputs,)
        for inputs in orders if len(node.inputs) == len(pattern) - 1 else ():
            for first in _matches(pattern[1], inputs[0], found | {pattern[0]: node}):
                yield from _matches(pattern[2], inputs[1], first) if len(inputs) > 1 else [first]


def _named(node: Node, label: str) -> Node:
    node.label = label
    return node


def _activation(node: Node) -> Node | None:
    for function, pattern in _ACTIVATIONS:
        for found in _matches(pattern, node, {}):
            activation = Activation(function, found["number"]["value"] if "number" in found else 0.0)
            return _named(
                ir.elementwise("activation", found["x"], activation=activation), function.name.lower()
            )
    return None


def _rms_norm(node: Node) -> Node | None:
    for found in _matches(_RMS, node, {}):
        if (found["reduce"]["kind"], found["reduce"]["dims"]) == (Reducer.MEAN, (node.rank - 1,)):
            norm = ir.make(
                "row_norm", [found["x"]], node.shape, kind=Norm.RMS, epsilon=found["number"]["value"]
            )
            return _named(norm, "rms_norm")
    return None


def _rotary(node: Node) -> Node | None:
    for found in _matches(_ROTARY, node, {}) if node.rank == 4 else ():
        negated, first = found["cat"].inputs
        halves = [(x["dim"], x["start"], x["step"], 2 * x.shape[3]) for x in (first, negated.inputs[0])]
        width, inputs = node.shape[3], [found[name] for name in ("x", "cos", "sin")]
        is_swap = found["cat"]["dim"] == 3 and halves == [(3, 0, 1, width), (3, first.shape[3], 1, width)]
        if is_swap and inputs[0].shape == node.shape and all(x.shape[-1:] == (width,) for x in inputs):
            return _named(ir.make("rotary", inputs, node.shape), "rotary")
    return None
