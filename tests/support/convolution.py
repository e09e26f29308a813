"""Runs one convolution as a step, and holds it to the promised error of each output's own window."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dnnl_ops.native import convolution as native
from dnnl_ops.native import steps

IDENTITY = (0, -math.inf, math.inf)
EPS = torch.finfo(torch.float32).eps


def pixels(x, spare=0):
    """The same values with the channels innermost, and `spare` channels of NaN after each pixel's."""
    wide = torch.full((x.shape[0], *x.shape[2:], x.shape[1] + spare), math.nan)
    return wide[..., : x.shape[1]].movedim(-1, 1).copy_(x)


@dataclass
class Layer:
    weight: Tensor
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    transposed: bool = False
    output_padding: int = 0

    def stock(self, x, weight=None):
        weight, rank = self.weight if weight is None else weight, x.dim() - 2
        geometry = [self.stride] * rank, [self.padding] * rank, [self.dilation] * rank
        extra = [self.output_padding] * rank
        return torch.convolution(x, weight.to(x), None, *geometry, self.transposed, extra, self.groups)

    def axes(self, x):
        sizes = zip(x.shape[2:], self.stock(x.to("meta")).shape[2:], self.weight.shape[2:], strict=True)
        return [native.Axis(*each, self.stride, self.padding, self.dilation) for each in sizes]

    def problem(self, x, spare=0, scale=None, shift=None, activation=IDENTITY, residual_last=False):
        shape, axes = self.stock(x.to("meta")).shape, self.axes(x)
        scale = native.padded(torch.ones(shape[1]) if scale is None else scale)
        shift = native.padded(torch.zeros(shape[1]) if shift is None else shift)
        return native.Convolution(
            *(x.shape[0], x.shape[1] + spare, shape[1] + spare, *[native.Axis()] * (3 - len(axes)), *axes),
            (native.pack_transposed if self.transposed else native.pack)(self.weight, self.groups),
            native.Epilogue(scale, shift, shape[1] + spare, residual_last, activation),
        )

    def run(self, x, kernel, residual=None, spare=0, prologue=None, **epilogue):
        problem = self.problem(x, spare, **epilogue)._replace(prologue=prologue or native.Prologue())
        assert kernel == ("transposed" if self.transposed else native.kernel_name(problem))
        target = pixels(torch.full(self.stock(x.to("meta")).shape, math.nan), spare)
        operands = pixels(x, spare), target, None if residual is None else pixels(residual, spare)
        entry = native.TRANSPOSED if self.transposed else native.CONVOLUTION
        assert steps.call(entry, problem, *operands) is steps.Status.DONE
        assert target._base[..., target.shape[1] :].isnan().all(), "it wrote between the pixels"
        return target

    def excess(self, x, result):
        """The largest error, as a share of what is promised."""
        exact = self.stock(x.double())
        magnitude = self.stock(x.double().abs(), self.weight.abs())
        terms = self.weight.numel() // exact.shape[1]
        bound = (4 + math.sqrt(terms)) * EPS * magnitude + EPS / 2 * exact.abs()
        finite = exact.isfinite()
        torch.testing.assert_close(result[~finite], exact[~finite].float(), equal_nan=True)
        error = (result - exact).abs()
        return torch.where(error == 0, 0, error / bound)[finite].max().item()

    def check(self, x, kernel, **options):
        result = self.run(x, kernel, **options)
        assert self.excess(x, result) <= 1
        return result
