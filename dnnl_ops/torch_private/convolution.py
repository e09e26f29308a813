"""Which kernel PyTorch has for a convolution, which decides the result's layout and how long it takes."""

import torch


def onednn_convolves(dtype: torch.dtype) -> bool:
    """Whether PyTorch may give convolutions of this type to its oneDNN. Only private ops ask the CPU."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    return dtype is torch.float32 or dtype in _SHORT_FLOATS


# Asked once, since a later call could land in somebody's trace.
_SHORT_FLOATS = {
    dtype
    for dtype, name in ((torch.bfloat16, "bf16"), (torch.float16, "fp16"))
    if torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")()
}
