import pytest
import torch

from dnnl_ops.torch_private import mkldnn

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
WINDOW = mkldnn.Window(padding=[1, 0], stride=[2, 1], dilation=[1, 2], groups=2)


def test_packed_weights_serve_any_shape():
    x, weight, bias = torch.randn(2, 4, 9, 9), torch.randn(6, 2, 3, 3), torch.randn(6)
    expected = torch.conv2d(x, weight, bias, (2, 1), (1, 0), (1, 2), 2)
    packed = mkldnn.pack(weight, WINDOW, torch.Size([1, 4, 50, 50]))
    total = mkldnn.convolve(x, packed, bias, WINDOW, mkldnn.PostOp("tanh", []))
    assert total.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(total, expected.tanh())
    mkldnn.convolve_into(total, x, packed, bias, WINDOW, relu=True)
    torch.testing.assert_close(total, (expected.tanh() + expected).relu())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_stock_format(layout):
    x = torch.randn(2, 4, 9, 9).contiguous(memory_format=layout)
    assert mkldnn.stock_format(x, torch.randn(6, 2, 3, 3), WINDOW) == layout
