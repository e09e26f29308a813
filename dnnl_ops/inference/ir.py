"""The IR: a graph of pure ops on typed values. A node is its own result, and has no layout yet."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import torch

from dnnl_ops.inference.sizes import Shape, is_static, product
from dnnl_ops.problem.op import Op

NARROW = frozenset((torch.bfloat16, torch.float16))
VIEWS = frozenset(("reshape", "permute", "slice", "expand", "toeplitz"))
# Their inputs broadcast. All but the condition of `where` and the input of `cast` have one dtype.
ARITHMETIC = frozenset(("add", "sub", "mul", "div", "prelu"))
LOGIC = frozenset(("eq", "ne", "lt", "le", "and", "or", "not"))
ELEMENTWISE = frozenset(
    ("activation", "cast", "where", "floor_divide", "remainder", "minimum", "maximum", "pow", "sin", "cos"),
).union(ARITHMETIC, LOGIC, ("abs", "neg", "log"))
PRODUCTS = frozenset(("convolution", "linear", "matmul", "attention"))


@dataclass(eq=False, repr=False)
class Node:
    """An attribute may hold nodes too, alone or in tuples: operands that were fused in, like a residual."""

    op: str
    inputs: tuple["Node", ...]
    dtype: torch.dtype
    shape: Shape
    attributes: dict[str, Any] = field(default_factory=dict)
    label: str = ""  # the model's ops that it stands for, as `record()` shows them
    backend: str = ""

    def __getitem__(self, name: str) -> Any:
        return self.attributes.get(name)

    __iter__ = None  # Python would else try the numbers as names, for ever.

    def __repr__(self) -> str:
        return f"{self.op}: {self.type}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}[{', '.join(map(str, self.shape))}]"

    @property
    def operands(self) -> list["Node"]:
        return [*self.inputs, *_nodes_in(tuple(self.attributes.values()))]

    def having(self, inputs: Sequence["Node"] | None = None, /, **attributes: Any) -> "Node":
        """A copy with other inputs, or more attributes."""
        inputs = self.inputs if inputs is None else tuple(inputs)
        return replace(self, inputs=inputs, attributes=self.attributes | attributes)

    def with_operands(self, new: Callable[["Node"], "Node"]) -> "Node":
        """A copy. `new` is called in the order of `operands`."""
        return self.having(
            _map(self.inputs, new), **{name: _map(x, new) for name, x in self.attributes.items()}
        )


def make(
    op: str, inputs: Sequence[Node], shape: Shape, dtype: torch.dtype | None = None, /, **attributes: Any
) -> Node:
    """A node that has its first input's dtype, unless another is given."""
    return Node(op, tuple(inputs), dtype or inputs[0].dtype, tuple(shape), attributes)


def scalar(value: Any, dtype: torch.dtype) -> Node:
    """A Python number, or a size."""
    return make("scalar", (), (), dtype, value=value)


def reshape(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else make("reshape", [node], shape)


def permute(node: Node, order: Sequence[int]) -> Node:
    return make("permute", [node], tuple(node.shape[dim] for dim in order), order=tuple(order))


def expand(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else make("expand", [node], shape)


def narrow(node: Node, dim: int, start: Any, length: Any, step: int = 1) -> Node:
    return make("slice", [node], resized(node.shape, dim, length), dim=dim, start=start, step=step)


def constant(value: Any, shape: Shape, dtype: torch.dtype) -> Node:
    return make("constant", (), shape, dtype, value=value)


def cast(node: Node, dtype: torch.dtype) -> Node:
    return node if node.dtype is dtype else make("cast", [node], node.shape, dtype)


def elementwise(op: str, *inputs: Node, **attributes: Any) -> Node:
    dtype = torch.bool if op in LOGIC else inputs[-1].dtype
    return make(op, inputs, broadcast(*(node.shape for node in inputs)), dtype, **attributes)


def resized(shape: Shape, dim: int, size: Any) -> Shape:
    return (*shape[:dim], size, *shape[dim:][1:])


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)


@dataclass(eq=False)
class Graph:
    inputs: list[Node]
    outputs: list[Node]
    returned: Container[int] = ()  # which of the outputs no other op of the forward reads
    widened: frozenset[torch.dtype] = frozenset()  # the narrow dtypes that it computes in float32

    def nodes(self) -> list[Node]:
        """Those that the outputs need, each after its operands."""
        done: dict[Node, None] = {}
        waiting = [(node, False) for node in reversed(self.outputs)]
        while waiting:
            node, is_ready = waiting.pop()
            if is_ready:
                done[node] = None
            elif node not in done:
                waiting += [(node, True), *((operand, False) for operand in reversed(node.operands))]
        return list(done)

    def copy(self) -> "Graph":
        copies = {node: node for node in self.inputs}
        for node in self.nodes():
            copies.setdefault(node, node.with_operands(copies.__getitem__))
        return replace(self, outputs=[copies[node] for node in self.outputs])

    def rewrite(self, rule: Callable[[Node, Counter[Node]], Node | None]) -> None:
        """Offer each node to the rule, in order, and put what it returns in the node's place.

        The rule sees operands as it left them, and is told how many uses each node has.
        """
        nodes = self.nodes()
        uses = Counter(self.outputs) + Counter(operand for node in nodes for operand in node.operands)
        replacements: dict[Node, Node] = {}

        def count(node: Node, change: int) -> None:
            """A node's operands are in use only while it is."""
            waiting = [(node, change)]
            while waiting:
                node, change = waiting.pop()
                uses[node] += change
                if uses[node] in (0, change):
                    waiting += [(operand, 1 if change > 0 else -1) for operand in node.operands]

        for node in nodes:
            if not replacements.keys().isdisjoint(node.operands):
                updated = node.with_operands(lambda operand: replacements.get(operand, operand))
                node.inputs, node.attributes = updated.inputs, updated.attributes
            current = node
            while (new := rule(current, uses)) is not None and new is not current:
                new.label = new.label or ("" if new.op in VIEWS else current.label)
                count(new, uses[current])
                count(current, -uses[current])
                current = replacements[node] = new
        self.outputs = [replacements.get(node, node) for node in self.outputs]

    def verify(self) -> None:
        for node in self.nodes():
            if fault := (
                "it is not an input" if node.op == "input" and node not in self.inputs else _fault(node)
            ):
                raise RuntimeError(f"invalid IR at {node}: {fault}")

    def __str__(self) -> str:
        names = {
            node: f"%{number}" for number, node in enumerate(dict.fromkeys([*self.inputs, *self.nodes()]))
        }

        def text(value: Any) -> str:
            if type(value) is tuple:
                return f"({', '.join(map(text, value))})"
            if isinstance(value, Enum | Op):
                return str(value.name).lower()
            return names[value] if isinstance(value, Node) else str(value)

        lines = []
        for node, name in names.items():
            named = [f"{key}={text(value)}" for key, value in node.attributes.items() if value is not None]
            note = " on ".join(filter(None, (node.label, node.backend)))
            arguments = ", ".join([*map(text, node.inputs), *named])
            lines.append(f"{name}: {node.type} = {node.op}({arguments})" + f"  # {note}" * bool(note))
        return "\n".join([*lines, f"return {', '.join(map(text, self.outputs))}"])


def _fault(node: Node) -> str:
    """Sizes that vary can be equal in ways that do not show, so a plan checks those on each new shape."""
    first = node.inputs[0] if node.inputs else node
    if node.op in VIEWS and (len(node.inputs), first.dtype) != (1, node.dtype):
        return "a view has one input, of its own dtype"
    if node.op == "reshape" and _differ([product(first.shape)], [product(node.shape)]):
        return "the number of elements changes"
    if node.op == "permute" and _differ([first.shape[dim] for dim in node["order"]], node.shape):
        return "the shape does not follow the order"
    if node.op in ELEMENTWISE or node.op == "expand":
        if _differ(broadcast(*(x.shape for x in node.inputs), node.shape), node.shape):
            return "an input does not broadcast to it"
        dtypes = {x.dtype for x in node.inputs[node.op == "where" :]}
        if node.op != "cast" and len(dtypes if node.op in LOGIC else dtypes | {node.dtype}) > 1:
            return "the dtypes differ"
    if node["residual"] is not None and _differ(node["residual"].shape, node.shape):
        return "the residual has another shape"
    return ""


def _differ(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) != len(second) or any(
        is_static(pair) and pair[0] != pair[1] for pair in zip(first, second, strict=True)
    )


def _nodes_in(values: tuple[Any, ...]) -> Iterator[Node]:
    for value in values:
        if type(value) is Node:
            yield value
        elif type(value) is tuple:
            yield from _nodes_in(value)


def _map(value: Any, new: Callable[[Node], Node]) -> Any:
    if type(value) is tuple:
        return tuple([_map(item, new) for item in value])
    return new(value) if type(value) is Node else value
