import torch
from torch import nn

from dnnl_ops.torch_private import dynamo


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(3))
        self.register_buffer("calls", torch.zeros(2))
        self.power = 2

    def forward(self, x):
        self.calls[0].add_(1)
        return (x * self.scale) ** self.power


def test_a_frame_fixes_inputs_drops_guards_and_replays():
    module, frame, x = Counting(), dynamo.Frame(), torch.arange(3.0)
    written, counts = {}, []

    def backend(graph, inputs):
        pick = dynamo.fix_inputs(graph, inputs, lambda name, value: name.startswith(dynamo.MODULE_IN_GUARDS))
        for node in graph.graph.find_nodes(op="get_attr"):
            assert dynamo.is_plain(dynamo.example(node))
            written[dynamo.hint(dynamo.example(node).numel())] = dynamo.was_written(node)
        graph.recompile()
        return lambda *values: counts.append(len(values)) or graph(*pick(values))

    assert frame.replay(module, (x,), {}) is NotImplemented
    result = frame.compile(backend, lambda guard: guard.endswith(".power"), module, (x,), {})
    assert written == {2: True, 3: False}
    module.power = 3
    assert result.tolist() == frame.replay(module, (x,), {}).tolist() == [0, 1, 4]
    assert (counts, module.calls[0]) == ([1, 1], 2)
    assert frame.replay(module, (x.double(),), {}) is NotImplemented


def test_dictionary_version_is_the_quick_one():
    attributes = vars(nn.ReLU())
    before = dynamo.dictionary_version(attributes)
    assert dynamo.dictionary_version(attributes) == before
    attributes["inplace"] = True
    assert dynamo.dictionary_version(attributes) != before
