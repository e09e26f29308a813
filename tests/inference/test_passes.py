"""The IR, and each pass alone on a graph that is built by hand."""

import math

import pytest
import torch

from dnnl_ops.inference import ir, passes
from dnnl_ops.inference.constants import Computed
from dnnl_ops.inference.ops.attention import attention
from dnnl_ops.inference.sizes import atom, quotient
from dnnl_ops.native import Declined
from dnnl_ops.native.elementwise import RELU, Activation, Function
from dnnl_ops.native.norm import Norm, Reducer

B, L = atom("batch"), atom("length")
op = ir.elementwise


def given(*shape, dtype=torch.float32, **attributes):
    return ir.make("input", (), shape, dtype, **attributes)


def number(value):
    return ir.scalar(value, torch.float32 if isinstance(value, float) else torch.int64)


def positions(*shape):
    return ir.reshape(ir.make("iota", (), (L,), torch.int64, start=0, step=1), shape)


def linear(x):
    return ir.make("linear", [x], x.shape, weight=Computed(torch.eye, x.shape[-1]))


def activation(name, x):
    return op("activation", x, activation=Activation(Function[name]))


def after(each, *outputs, returned=()):
    """The nodes that do work once the pass has run."""
    graph = ir.Graph([], list(outputs), returned)
    graph.inputs = [node for node in graph.nodes() if node.op == "input"]
    each(graph)
    graph.verify()
    return [
        node for node in graph.nodes() if node.op not in (*ir.VIEWS, "input", "scalar", "iota", "constant")
    ]


def names(nodes):
    return [node.op for node in nodes]


def test_sizes_are_polynomials_that_print_as_code():
    size = (B + 1) * (L - 2) * 3
    assert eval(str(size), {"batch": 4, "length": 7}) == 75
    assert quotient(size, L - 2) == 3 * B + 3 and quotient(size, B) is None and size - size == 0


def test_a_graph_prints_and_verifies():
    x = given(B, 4)
    graph = ir.Graph([x], [op("add", x, number(1.0))])
    assert str(graph).splitlines()[2:] == ["%2: float32[batch, 4] = add(%0, %1)", "return %2"]
    for wrong, fault in [
        (op("add", x, number(1)), "the dtypes differ"),
        (op("add", given(3), given(3)), "not an input"),
        (ir.reshape(ir.expand(number(1), (6,)), (4,)), "number of elements"),
    ]:
        with pytest.raises(RuntimeError, match=fault):
            ir.Graph([x], [wrong]).verify()


def test_simplify():
    x, mask = given(B, L), given(B, 1, dtype=torch.bool)
    assert names(after(passes.simplify, op("add", linear(x), op("mul", linear(x), number(1.0))))) == [
        "linear",
        "add",
    ]
    (small,) = after(passes.simplify, op("not", ir.expand(mask, (B, L))))
    assert small.shape == (B, 1)
    (distances,) = after(passes.simplify, op("abs", op("sub", positions(1, L), positions(L, 1))))
    assert distances.shape == (2 * L - 1,), "relative positions take linear memory"


def test_recognize_idioms():
    x = given(B, 2, L, 8)
    inner = op("add", activation("ERF", op("div", x, number(math.sqrt(2)))), number(1.0))
    (gelu,) = after(passes.recognize_idioms, op("mul", op("mul", x, number(0.5)), inner))
    assert gelu["activation"].function is Function.GELU
    assert len(after(passes.recognize_idioms, op("mul", op("mul", x, number(0.4)), inner))) == 5
    mean = ir.make("reduce", [activation("SQUARE", x)], (B, 2, L, 1), kind=Reducer.MEAN, dims=(3,))
    (norm,) = after(passes.recognize_idioms, op("mul", x, activation("RSQRT", op("add", mean, number(0.1)))))
    assert (norm["kind"], norm["epsilon"]) == (Norm.RMS, 0.1)
    turned = ir.make("cat", [activation("NEG", ir.narrow(x, 3, 4, 4)), ir.narrow(x, 3, 0, 4)], x.shape, dim=3)
    rotated = op("add", op("mul", x, given(L, 8)), op("mul", turned, given(L, 8)))
    assert names(after(passes.recognize_idioms, rotated)) == ["rotary"]


def test_fuse_attention_unless_its_shares_are_needed():
    q = given(B, 2, L, 8)
    scores = op("div", ir.make("matmul", [q, ir.permute(q, (0, 1, 3, 2))], (B, 2, L, L)), number(4.0))
    shares = ir.make("row_norm", [op("add", given(L, L), scores)], scores.shape, kind=Norm.SOFTMAX)
    result = ir.make("matmul", [shares, q], q.shape)
    assert "attention" not in names(after(passes.fuse_attention, result, shares))
    (fused,) = after(passes.fuse_attention, result)
    assert (fused["scale"], len(fused["addends"])) == (0.25, 1)


def test_split_masks():
    q, padding, shared = given(B, 4, L, 8), given(B, 1, 1, L, dtype=torch.bool), given(B, 2, 1, L, 8)
    k = ir.reshape(ir.expand(shared, (B, 2, 2, L, 8)), q.shape)
    allowed = op("and", op("le", positions(L), positions(L, 1)), padding)
    (step,) = after(
        passes.split_masks,
        attention(q, k, k, 1.0, addends=(op("where", allowed, number(0.0), number(-1e9)),)),
    )
    assert (step["addends"], step["conditions"], len(step["comparisons"]), step["fill"]) == (
        (),
        (padding,),
        1,
        -1e9,
    )
    assert step.inputs[1].shape == (B, 2, L, 8)


def layer(x, padding):
    q, k, v = (ir.permute(ir.reshape(linear(x), (B, L, 2, 4)), (0, 2, 1, 3)) for _ in range(3))
    attended = ir.reshape(ir.permute(attention(q, k, v, 1.0, conditions=(padding,)), (0, 2, 1, 3)), x.shape)
    return op("add", linear(attended), x)


def test_narrow_to_used_rows():
    tokens = layer(given(B, L, 8), given(B, 1, 1, L, dtype=torch.bool))
    assert all(
        L in node.shape for node in after(passes.narrow_to_used_rows, ir.narrow(tokens, 1, 0, 1), tokens)
    )
    whole = [
        node for node in after(passes.narrow_to_used_rows, ir.narrow(tokens, 1, 0, 1)) if L in node.shape
    ]
    assert names(whole) == ["linear", "linear"], "only the keys and values"


@pytest.mark.parametrize(("returns_rows", "sparse"), [(False, 4), (True, 2)])
def test_skip_dead_rows(returns_rows, sparse):
    tokens = layer(given(B, L, 8), given(B, 1, 1, L, dtype=torch.bool))
    nodes = after(passes.skip_dead_rows, tokens if returns_rows else ir.narrow(tokens, 1, 0, 1))
    assert sum(node.op == "linear" and node["live"] is not None for node in nodes) == sparse


def test_fuse():
    x = given(B, 8)
    (fused,) = after(passes.fuse, op("add", x, op("activation", linear(x), activation=RELU)))
    assert (fused["activation"], fused["residual"]) == (RELU, x)
    (gated,) = after(passes.fuse, op("mul", activation("SILU", linear(x)), linear(x)))
    assert gated["up"]
    shared = linear(x)
    assert names(after(passes.fuse, activation("SILU", shared), shared)) == ["linear", "activation"]


def test_concatenate_in_place():
    x = given(B, 8)
    nodes = after(passes.concatenate_in_place, ir.make("cat", [linear(x), x, linear(x)], (B, 24), dim=1))
    assert [node["part"].start for node in nodes] == [0, 16, 0] and x["part"] is None


@pytest.mark.parametrize(
    ("is_cache", "returned", "result"), [(True, [0], "append"), (True, [], "cat"), (None, [0], "cat")]
)
def test_append_in_place(is_cache, returned, result):
    longer = ir.make(
        "cat", [given(B, 2, L, 4, is_cache=is_cache), given(B, 2, 1, 4)], (B, 2, L + 1, 4), dim=2
    )
    assert names(after(passes.append_in_place, longer, returned=returned)) == [result]


def test_choose_backends():
    assert [node.backend for node in after(passes.choose_backends, linear(given(B, 8)))] == ["simd"]
    with pytest.raises(Declined, match="plans are for float32"):
        after(passes.choose_backends, linear(given(B, 8, dtype=torch.float64)))
