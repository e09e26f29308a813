"""The "dnnl" backend takes the filters on which we are ahead, and leaves other convolutions to Inductor."""

import pytest
import torch
import torch.nn.functional as F
from support.oracle import channels_last
from torch.testing import assert_close

import dnnl_ops

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def blur_and_mix(image, window, bias, mix):
    return F.conv2d(F.conv2d(image, window, bias, padding=2, groups=3), mix)


@pytest.mark.parametrize("dynamic", [False, True])
def test_forward_and_backward(dynamic):
    def run(function):
        output = function(*tensors)
        return output, *torch.autograd.grad(output, tensors, torch.ones_like(output))

    tensors = [torch.randn(shape).round() for shape in ((2, 3, 96, 100), (3, 1, 5, 5), (3,), (4, 3, 1, 1))]
    tensors[0] = channels_last(tensors[0]) if dynamic else tensors[0]
    tensors = [tensors[0].requires_grad_(), *map(torch.nn.Parameter, tensors[1:])]
    compiled = torch.compile(blur_and_mix, backend="dnnl", fullgraph=True, dynamic=dynamic)
    with dnnl_ops.record() as report:
        results, expected = run(compiled), run(blur_and_mix)
    assert_close(results, expected)
    assert results[0].stride() == expected[0].stride()
    rows = [(row.op, row.direction, row.engine, row.calls) for row in report.rows]
    assert rows == [("conv2d", "forward", "simd", 1), ("conv2d", "backward", "simd", 1)]
