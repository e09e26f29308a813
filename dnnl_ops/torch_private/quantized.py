"""Makes quantized tensors. The public torch.empty_quantized refuses every memory format."""

import torch
from torch import Tensor

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def empty_quantized(like: Tensor, shape: tuple[int, ...], channels_last: bool) -> Tensor:
    """An uninitialised CPU tensor with the dtype, the scale and the zero point of `like`."""
    if channels_last and len(shape) == 3:
        return empty_quantized(like, (*shape[:2], 1, shape[2]), True).squeeze(2)
    return torch._empty_affine_quantized(
        shape,
        scale=like.q_scale(),
        zero_point=like.q_zero_point(),
        dtype=like.dtype,
        device=like.device,
        memory_format=_CHANNELS_LAST[len(shape)] if channels_last else torch.contiguous_format,
    )
