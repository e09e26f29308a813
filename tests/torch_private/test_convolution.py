import pytest
import torch

from dnnl_ops.torch_private.convolution import ONEDNN_DTYPES


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16], ids=str)
def test_the_types_that_torch_gives_to_onednn(dtype):
    input, weight = torch.ones(2, 2, 5, 5, dtype=dtype), torch.ones(2, 1, 2, 2, dtype=dtype)
    backend = torch._C._select_conv_backend(input, weight, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 2)
    assert (backend == torch._C._ConvBackend.Mkldnn) == (dtype in ONEDNN_DTYPES)
