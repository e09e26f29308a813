"""Which kernel PyTorch has for a convolution, which decides the result's layout and how long it takes."""

import torch

# The types whose convolutions PyTorch may give to its oneDNN. Only private ops ask the CPU about the short
# ones. They are asked once, since a later call could land in somebody's trace.
ONEDNN_DTYPES: set[torch.dtype] = set()
if torch.backends.mkldnn.is_available():
    _SUPPORT = {
        torch.float32: True,
        torch.bfloat16: torch.ops.mkldnn._is_mkldnn_bf16_supported(),
        torch.float16: torch.ops.mkldnn._is_mkldnn_fp16_supported(),
    }
    ONEDNN_DTYPES.update(filter(_SUPPORT.get, _SUPPORT))
