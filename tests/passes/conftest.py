import operator

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from dnnl_ops import passes


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Rewritten:
    """A function's graph after the passes, checked against eager on the inputs that it was traced with."""

    def __init__(self, function, *inputs, dynamic=None, export=True):
        self.function = function
        if export:
            shapes = None if dynamic is None else (tuple(dynamic),)
            self.module = torch.export.export(
                Function(function), clones(inputs), dynamic_shapes=shapes
            ).module()
        else:
            self.module = make_fx(function)(*clones(inputs))
        self.ops_before = self.ops
        self.counts = {name: count for name, count in passes.apply(self.module).items() if count}
        self.module.graph.lint()
        assert self.counts or self.ops == self.ops_before
        assert not any(passes.apply(self.module).values()), "not a fixed point"
        self.check(*inputs)

    @property
    def nodes(self):
        calls = [node for node in self.module.graph.nodes if node.op == "call_function"]
        return [node for node in calls if isinstance(node.meta.get("val"), torch.Tensor)]

    @property
    def ops(self):
        return [
            node.target.__name__.split(".")[0] for node in self.nodes if node.target is not operator.getitem
        ]

    def arguments(self, op):
        """What follows the input in the only call of an op."""
        (node,) = [node for node in self.nodes if node.target.__name__.split(".")[0] == op]
        return node.args[1:]

    def check(self, *inputs):
        """The outputs and the inputs afterwards have eager's values, strides and aliasing."""
        expected, actual = (run(function, inputs) for function in (self.function, self.module))
        torch.testing.assert_close(actual, expected, equal_nan=True)
        assert [tensor.stride() for tensor in actual] == [tensor.stride() for tensor in expected]
        assert aliasing(actual) == aliasing(expected)


def clones(tensors):
    return tuple(tensor.clone() for tensor in tensors)


def run(function, inputs):
    inputs = clones(inputs)
    torch.manual_seed(0)
    outputs = function(*inputs)
    return [*inputs, *(outputs if isinstance(outputs, tuple | list) else [outputs])]


def aliasing(tensors):
    storages = [tensor.untyped_storage() for tensor in tensors]
    return [[first is second for second in storages] for first in storages]


@pytest.fixture(autouse=True)
def _needs_a_recent_torch(recent_torch):
    pass


@pytest.fixture
def rewrite():
    return Rewritten


@pytest.fixture
def x():
    return torch.randn(4, 6, 8, 10, generator=torch.Generator().manual_seed(0))
