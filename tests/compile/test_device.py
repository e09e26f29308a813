import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dnnl_ops

pytestmark = pytest.mark.usefixtures("fresh_compiler")
both_backends = pytest.mark.parametrize("backend", ["inductor", "dnnl"])


def on_cpu(tensors):
    assert {tensor.device.type for tensor in tensors} == {"dpcpp"}
    return [tensor.cpu() for tensor in tensors]


@both_backends
def test_training_matches_the_cpu(dpcpp, backend):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.MaxPool2d(2))
    moved = copy.deepcopy(model).to(dpcpp)
    fast = torch.compile(moved, backend=backend, fullgraph=True)
    for _ in range(2):
        x = torch.randn(2, 3, 10, 10)
        expected = model(x)
        expected.sin().sum().backward()
        with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
            actual = fast(x.to(dpcpp))
            actual.sin().sum().backward()
        torch.testing.assert_close(
            on_cpu([actual, *moved.buffers(), *(weight.grad for weight in moved.parameters())]),
            [expected, *model.buffers(), *(weight.grad for weight in model.parameters())],
            rtol=1e-5,
            atol=1e-4,
        )
    if backend == "dnnl":
        assert [(row.direction, row.engine) for row in report.rows] == [
            ("forward", "simd"),
            ("backward", "simd"),
        ]


@both_backends
def test_factories_copies_mutation_and_dynamic_sizes(dpcpp, backend):
    def function(x):
        x.mul_(2)
        shifted = x + torch.arange(x.shape[-1], device=x.device) + torch.tensor([1.0], device=x.device)
        return x[1], shifted, F.scaled_dot_product_attention(x, x, x), x.to("cpu", copy=True)

    fast = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    for shape in [(2, 3, 4, 8), (3, 2, 5, 16)]:
        x = torch.randn(shape)
        moved = x.to(dpcpp)
        *actual, copied = fast(moved)
        torch.testing.assert_close([*on_cpu([moved, *actual]), copied], [x, *function(x)])
        assert actual[0].data_ptr() == moved[1].data_ptr()
        assert copied.data_ptr() != moved.data_ptr()


def test_frozen_weights(dpcpp):
    from torch._inductor import config

    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2)).eval()
    x = torch.randn(2, 3, 10, 10)
    with config.patch(freezing=True), torch.no_grad():
        actual = torch.compile(copy.deepcopy(model).to(dpcpp), backend="dnnl")(x.to(dpcpp))
        torch.testing.assert_close(on_cpu([actual]), [model(x)])
