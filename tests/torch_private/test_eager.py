import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import BaseTorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from dnnl_ops.torch_private import eager


class Subclass(torch.Tensor):
    pass


def test_plain_tensors_meet_no_obstacle(device):
    with torch.inference_mode():
        frozen = torch.ones(3, device=device)
    for tensor in (
        frozen,
        torch.ones(3, device=device)[::2],
        torch.nn.Parameter(torch.ones(3, device=device)),
    ):
        assert eager.obstacle(tensor) == ""


def test_tensors_that_are_not_plain_bytes():
    plain = torch.ones(2, 2)
    for tensor, word in (
        (torch.complex(plain, plain).conj().imag, "resolve_neg"),
        (torch._efficientzerotensor(2), "ZeroTensor"),
        (plain.to_sparse(), "to_dense"),
        (plain.to("meta"), "Meta"),
        (plain.as_subclass(Subclass), "Subclass"),
    ):
        assert word in eager.obstacle(tensor)


@pytest.mark.parametrize(
    "watcher", [BaseTorchFunctionMode, lambda: FlopCounterMode(display=False), forward_ad.dual_level]
)
def test_whatever_watches_the_thread_is_an_obstacle(watcher):
    with watcher():
        assert "is active" in eager.obstacle(torch.ones(1))
        assert eager.is_intercepted() == (watcher is not BaseTorchFunctionMode)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_transforms_and_tracing_are_obstacles():
    seen, outside = [], torch.ones(1)

    def look(x):
        seen.append(eager.obstacle(outside))
        return x + 1

    torch.vmap(look)(outside)
    torch.jit.trace(look, outside, check_trace=False)
    assert "torch.func" in seen[0] and "torch.jit.trace" in seen[1]


def test_has_only_a_default_device():
    plain = torch.ones(1)
    assert not eager.has_only_a_default_device([plain])
    with torch.device("cpu"):
        assert eager.has_only_a_default_device([plain])
        assert not eager.has_only_a_default_device([plain, plain.as_subclass(Subclass)])
        with BaseTorchFunctionMode():
            assert not eager.has_only_a_default_device([plain])
        with eager.unobserved():
            assert not eager.has_only_a_default_device([plain])


def test_saved_tensors_are_hooked():
    assert not eager.saved_tensors_are_hooked()
    with torch.autograd.graph.save_on_cpu():
        assert eager.saved_tensors_are_hooked()


def test_unobserved_hides_calls_from_a_subclass():
    tensor = torch.ones(1).as_subclass(Subclass)
    with eager.unobserved():
        assert type(tensor + 1) is torch.Tensor


def test_an_uncompiled_function_starts_no_graph_but_may_join_one():
    graphs = []

    @eager.uncompiled
    def double(x):
        return (lambda: x * 2)()

    def compiled(function):
        return torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)

    skipped = torch.compiler.disable(lambda x: double(x), recursive=False)
    assert compiled(lambda x: skipped(x))(torch.ones(1)) == 2 and not graphs
    assert compiled(lambda x: double(x))(torch.ones(1)) == 2 and len(graphs) == 1
