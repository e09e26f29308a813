import pickle

import pytest
import torch

from dnnl_ops.torch_private import compile as inductor

pytestmark = pytest.mark.usefixtures("recent_torch")


def test_settings_for():
    settings = inductor.settings_for("max-autotune", {"freezing": True})
    assert settings["max_autotune"] and settings["freezing"]


def test_decompositions_are_a_copy_that_pickles():
    kernel = torch.ops.aten.max_pool2d_with_indices.default
    table = inductor.Decompositions(dict)
    del table[kernel]
    assert kernel in pickle.loads(pickle.dumps(table))


def test_memory_format_of():
    crop = torch.empty(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)[..., 1:]
    assert inductor.memory_format_of(crop) == torch.channels_last


def test_cacheable_functions_join_the_users():
    name = "unsafe_marked_cacheable_functions"
    settings = inductor.with_cacheable(
        inductor.settings_for(None, {name: {"theirs": "1"}}), [pickle.dumps], "2"
    )
    assert settings[name] == {"theirs": "1", "_pickle.dumps": "2"}


def test_a_pass_and_a_wrapper_see_the_aten_graph():
    seen = []

    def around(generate, module, inputs, **facts):
        seen.append("around")
        compiled = generate(module, inputs, **facts)
        return inductor.takes_a_list(lambda arguments: [2 * result for result in compiled(arguments)])

    def backend(module, inputs):
        settings = inductor.with_pass({}, lambda graph: seen.extend(n.target for n in graph.nodes), "key")
        return inductor.compile_graph(module, inputs, settings, around=around)

    x = torch.randn(16, 16)
    torch.testing.assert_close(torch.compile(lambda x: x @ x, backend=backend)(x), 2 * (x @ x))
    assert torch.ops.aten.mm.default in seen and seen[-1] == "around"


def test_diverting_the_default_backend(monkeypatch):
    backend = torch._TorchCompileInductorWrapper
    monkeypatch.setattr(backend, "__call__", lambda self, module, inputs: lambda x: [-x])
    inductor.divert_default_backend(
        lambda module: "add" in module.code, lambda module, inputs, settings: lambda x: [x * len(settings)]
    )
    x = torch.ones(())
    assert torch.compile(lambda x: x + 5, options={"debug": False})(x) == 1
    assert torch.compile(lambda x: x * 5)(x) == -1
