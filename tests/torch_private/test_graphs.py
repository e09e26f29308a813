import torch
from torch.fx.experimental.proxy_tensor import make_fx

from dnnl_ops.torch_private.graphs import is_fake, on_cpu, run_on_fakes, schema

aten = torch.ops.aten


def traced_values(mode, *inputs):
    graph = make_fx(lambda *tensors: [tensor[1:] for tensor in tensors], tracing_mode=mode)(*inputs).graph
    return [node.meta["val"] for node in graph.nodes if is_fake(node.meta.get("val"))]


def test_schema():
    assert schema(aten.relu_.default).is_mutable
    assert schema(aten.slice.Tensor).arguments[-1].default_value == 1
    assert schema(torch.relu) is None


def test_run_on_fakes_takes_values_from_a_trace_of_real_tensors():
    first, second, *_ = traced_values("real", torch.ones(3, 4), torch.ones(5, 4))
    result = run_on_fakes(aten.cat.default, ([first, second],), {})
    assert is_fake(result) and result.shape == (8, 4)


def test_run_on_fakes_adds_no_guard():
    x, _ = traced_values("symbolic", torch.ones(9, 4))
    guards = list(x.fake_mode.shape_env.guards)
    run_on_fakes(aten.slice.Tensor, (x, 0, 5, 7), {})
    assert x.fake_mode.shape_env.guards == guards


def test_on_cpu_keeps_storage_and_offset(dpcpp):
    whole, part = (on_cpu(value, None) for value in traced_values("fake", torch.ones(3, 4, device=dpcpp)))
    assert is_fake(part) and (part.device.type, part.storage_offset()) == ("cpu", 4)
    assert part.untyped_storage() is whole.untyped_storage()
