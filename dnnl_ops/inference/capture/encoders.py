"""nn.TransformerEncoder answers otherwise while it is traced.

Run as written, it packs a padded batch into a nested tensor, and the padding comes back as zeros. A trace
skips that, and would return whatever the layers made of the padding.
"""

from typing import Any

import torch
from torch import Tensor, nn

_FORWARD = nn.TransformerEncoder.forward


def would_differ(module: nn.Module) -> bool:
    is_encoder = isinstance(module, nn.TransformerEncoder)
    return is_encoder and getattr(module, "use_nested_tensor", False) and not _can_stand_in(module)


def _can_stand_in(module: nn.Module) -> bool:
    is_rowwise = type(module.norm) in (type(None), nn.LayerNorm, nn.RMSNorm)
    return is_rowwise and type(module).forward is _FORWARD and "forward" in vars(module)


def traced_forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """What a trace of any module's forward should see."""
    if isinstance(module, nn.TransformerEncoder) and _can_stand_in(module):
        return _forward(module, *args, **kwargs)
    return type(module).forward(module, *args, **kwargs)


def _forward(
    module: nn.TransformerEncoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    """`is_causal` is only a hint, and finding it out would branch on the mask's values."""
    output = _FORWARD(module, src, mask, src_key_padding_mask, bool(is_causal))
    if src_key_padding_mask is None or mask is not None or src.ndim != 3 or module.layers[0].training:
        return output
    needs_gradient = src.requires_grad or any(
        weight.requires_grad for weight in module.layers[0].parameters()
    )
    nests = getattr(module, "use_nested_tensor", False) and torch.backends.mha.get_fastpath_enabled()
    if not nests or (needs_gradient and torch.is_grad_enabled()):
        return output
    padding, zeros = src_key_padding_mask != 0, output.new_zeros(output.shape[2])
    is_on_the_right = (padding | (padding.cumsum(1) == 0)).all()
    return torch.where(
        (padding & is_on_the_right)[..., None], module.norm(zeros) if module.norm else zeros, output
    )
