"""Puts a layer's weights into a narrow format, and measures what int8 would cost it."""

import torch
from torch import Tensor

from dnnl_ops.native import matmul
from dnnl_ops.native.matmul import Format, Weights

_MOST_IMBALANCE = 2.0**16
_JUDGED_OUTPUTS = 256
_DTYPES = {Format.FLOAT16_WEIGHTS: torch.float16}


def pack_linear(
    format: Format,
    is_lossless: bool,
    norm: tuple[Tensor, ...],
    weight: Tensor,
    bias: Tensor | None,
    up: Tensor | None = None,
    up_bias: Tensor | None = None,
) -> Weights:
    """A narrow weight may no longer fit its dtype once a scale is folded in. If it has to, it is float32."""
    matrices, dtype = [weight] if up is None else [weight, up], _DTYPES.get(format, torch.bfloat16)
    if (
        is_lossless
        and format is not Format.FLOAT32
        and not all(x.dtype is dtype or torch.equal(x.to(dtype), x) for x in matrices)
    ):
        format = Format.FLOAT32
    factors = balance(matrices, norm) if format is Format.INT8 else None
    return matmul.pack(weight, bias, up, up_bias, format, factors)


def balance(matrices: list[Tensor], norm: tuple[Tensor, ...]) -> Tensor:
    """Factors for the input's channels that give each the size of its weights, as far as that is known.

    A block's error goes with the product of both factors' lengths, which is least when they are alike.
    """
    pieces = [piece for matrix in matrices for piece in matrix.split(1024)]
    squares = torch.stack([piece.float().square().sum(0) for piece in pieces]).sum(0)
    if norm:
        sizes = torch.stack([vector.flatten().float() for vector in norm]).square().sum(0)
        squares /= sizes.clamp(min=sizes.mean() / _MOST_IMBALANCE)
    ratios = (squares / squares.max()).sqrt().nan_to_num(1)
    return ratios.clamp(min=1 / _MOST_IMBALANCE).sqrt()


def scaled(weight: Tensor, scale: Tensor | float | None) -> Tensor:
    """A convolution's weight, with a factor for each output folded in."""
    if scale is None:
        return weight
    return weight * torch.as_tensor(scale).float().reshape(-1, *[1] * (weight.ndim - 1))


def taps_of(weight: Tensor) -> Tensor:
    """A convolution's weight as [outputs * taps, channels]."""
    return weight.movedim(1, -1).flatten(0, -2)


def int8_error(rows: Tensor, norm: tuple[Tensor, ...], layers: list[tuple[Tensor, Tensor | None]]) -> float:
    """The mean error of a row's results, as a share of their spread. `layers` has weights and biases."""

    def quantized(matrix: Tensor) -> Tensor:
        values, scales = matmul.quantize(matrix)
        return (values * scales).flatten(1)

    factors, shares = balance([weight for weight, _ in layers], norm), []
    for weight, bias in layers:
        some = slice(None, None, len(weight) // _JUDGED_OUTPUTS | 1)
        exact = rows @ weight[some].float().T
        errors = quantized(rows * factors) @ quantized(weight[some] / factors).T - exact
        results = exact if bias is None else exact + bias[some]
        shares.append((errors.std(1) / results.std(1)).nan_to_num(0, 0).mean().item())
    return max(shares)
