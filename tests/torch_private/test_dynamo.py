"""The tracer, with what reads its guards, its symbols and its graph's ATen calls."""

import torch
from torch import nn

from dnnl_ops.torch_private import aten, dynamo
from dnnl_ops.torch_private.guards import Access, Condition
from dnnl_ops.torch_private.symbols import Generality


class Power(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(3))
        self.power, self.is_causal = 2, False

    def forward(self, x):
        is_causal = self.is_causal
        is_causal = len(x) > 1 and is_causal
        return x.mul_(self.scale).flatten() ** self.power, is_causal


class Observer:
    forward = staticmethod(Power.forward)

    def __init__(self):
        self.met, self.paths, self.calls, self.guards = [], [], [], []

    def meet(self, value):
        self.met.append(value)

    def generalize(self, path, tensor):
        return Generality(tuple(tensor.shape), [path[0][1] == "args", *[False] * (tensor.ndim - 1)], True)

    def compile(self, module, inputs):
        self.paths = [dynamo.path_of_input(node) for node in module.graph.find_nodes(op="placeholder")]
        x = next(x for x in map(dynamo.example, module.graph.nodes) if aten.is_plain(x) and x.ndim == 2)
        self.size = aten.source_of(aten.expression_of(x.numel()))
        aten.record_calls(lambda: x.add_(1).softmax(0), x, (), {}, self.calls.append)
        return module.forward

    def covers(self, guard, names):
        self.guards.append(guard)
        return bool(guard.path) and guard.path[-1][1] == "power"


def test_a_trace():
    module, observer, x = Power(), Observer(), torch.arange(6.0).view(2, 3)
    trace = dynamo.trace(dynamo.new_code(), observer, module=module, args=(x,), kwargs={})
    assert x.sum() == 15 and any(value is module.scale for value in observer.met)
    assert Power.forward.__code__ in trace.code
    assert ((Access.ARGUMENT, "args"), (Access.ITEM, 0)) in observer.paths
    assert Condition.VALUE in {
        guard.condition for guard in observer.guards if guard.path and guard.path[-1][1] == "power"
    }

    assert observer.size.startswith("3*s")
    written, softmax = observer.calls
    assert (
        len(list(aten.written_by(written))) == 1
        and aten.out_of_place(written.op) is torch.ops.aten.add.Tensor
    )
    assert (softmax.op, softmax.arguments["dim"]) == (torch.ops.aten._softmax.default, 0)

    def fits(x):
        return trace.check({"module": module, "args": (x,), "kwargs": {}})

    module.power = 3
    assert fits(x[:1]) and fits(torch.ones(5, 4)[:, :3]) and not fits(x.double()) and not fits(x[:, :2])
    assert "size" in trace.explain({"module": module, "args": (x[:, :2],), "kwargs": {}})[0]
    result, is_causal = trace.run(module, (x[:1],), {})
    assert (result.tolist(), is_causal) == ([0, 1, 4], False)
