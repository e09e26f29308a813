"""Draws convolution layers, and holds all their gradients to the promise: stock's answer, in float64."""

import math
from dataclasses import dataclass, field, replace

import pytest
import torch
from support.oracle import assert_sum, channels_last, layout

import dnnl_ops
from dnnl_ops.engines import stock
from dnnl_ops.native.library import instruction_set

needs_layers = pytest.mark.skipif(instruction_set() == "baseline", reason="needs AVX2 or AVX-512")
DIRECTIONS = ("forward", "backward", "weight gradient", "bias gradient")
NARROW = (1, 2, 3, 4, 7, 8, 9, 16, 17, 24, 33, 70)  # channels on both sides of every vector and panel
WIDE = (3, 16, 32, 40, 48, 64, 65, 96, 130, 260, 400, 530)  # and of the passes over a long sum


@dataclass
class Layer:
    input: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor | None = None
    options: dict = field(default_factory=dict)
    transposed: bool = False

    @property
    def name(self):
        return f"conv{'_transpose' * self.transposed}{self.weight.dim() - 2}d"

    def ours(self):
        return getattr(dnnl_ops.functional, self.name)(self.input, self.weight, self.bias, **self.options)

    def stock(self):
        return stock.FUNCTIONS[self.name](self.input, self.weight, self.bias, **self.options)

    def map(self, function):
        tensors = {name: vars(self)[name] for name in ("input", "weight", "bias")}
        return replace(self, **{name: function(x.detach()) for name, x in tensors.items() if x is not None})

    def answers(self, way, grad):
        """The output, and the gradient of each tensor."""
        call = self.map(torch.Tensor.requires_grad_)
        output, leaves = way(call), [x for x in (call.input, call.weight, call.bias) if x is not None]
        return output.detach(), *torch.autograd.grad(output, leaves, grad.to(output))

    def __repr__(self):
        tensors = [(tuple(x.shape), x.stride()) for x in (self.input, self.weight)]
        return f"{self.name} {tensors}, bias {self.bias is not None}, {self.options}"


def draw(rng, most_products=2_000_000, widths=NARROW):
    torch.manual_seed(rng.randrange(2**31))
    rank, batch = rng.choice((1, 2, 2, 2, 3)), rng.choice((1, 1, 2, 3, 7))
    dense, grouped = (1, *rng.choices(widths, k=2)), (rng.choice((2, 3)), *rng.choices(widths[:9], k=2))
    groups, inputs, outputs = rng.choice((dense, dense, grouped, (rng.choice(widths[1:]), 1, 1)))

    def each_axis(*choices):
        return [rng.choice(choices)] * rank if rng.random() < 0.7 else rng.choices(choices, k=rank)

    kernel = each_axis(1, 1, 2, 3, 3, 3, *(4, 5, 7)[: 6 - 2 * rank + 1])
    stride, dilation = each_axis(1, 1, 1, 1, 2, 2, 3), each_axis(*[1] * 6, 2, 3)
    reaches = [(taps - 1) * gap for taps, gap in zip(kernel, dilation, strict=True)]
    padding = [rng.choice((0, reach // 2, reach // 2, reach)) for reach in reaches]
    sizes, room = [], most_products / (batch * groups * max(inputs * outputs * math.prod(kernel), 32))
    for left, reach, side in zip(range(rank, 0, -1), reaches, padding, strict=True):
        sizes.append(
            max(rng.randint(1, int(2 * room ** (1 / left)) + 1), reach - 2 * side + 1, 2 * side - reach + 1)
        )
        room /= sizes[-1]

    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed := rng.random() < 0.25:
        options["output_padding"] = [rng.randrange(step) for step in stride]
    elif set(stride) == {1} and rng.random() < 0.2:
        options["padding"] = "same"
    shape = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    input, weight = torch.randn(batch, groups * inputs, *sizes), torch.randn(*shape, *kernel)

    def laid_out(tensor):
        turned = tensor.mT.contiguous().mT
        return rng.choice((tensor,) * 6 + (channels_last(tensor),) * 2 + (turned,))

    input = laid_out(input)[0] if batch == 1 and rng.random() < 0.2 else laid_out(input)
    bias = torch.randn(groups * outputs, 2)[:, 0] if rng.random() < 0.5 else None
    return Layer(input, laid_out(weight), bias, options, transposed)


def check(call, grad=None):
    """Assert that our kernels give stock's values in every direction. Returns their answers."""
    exact = call.map(lambda x: x.cpu().double().contiguous())
    grad = torch.randn(exact.stock().shape) if grad is None else grad
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        answers = call.answers(Layer.ours, grad)
    assert {row.direction: row.engine for row in report.rows} == dict.fromkeys(
        DIRECTIONS[: len(answers)], "simd"
    )
    rank, groups = call.weight.dim() - 2, call.options.get("groups", 1)
    taps, (inputs, outputs) = call.weight[0, 0].numel(), (x.shape[-rank - 1] for x in (call.input, grad))
    windows = call.input.numel() // inputs if call.transposed else grad.numel() // outputs
    terms = taps * inputs // groups + 1, taps * outputs // groups, windows, grad.numel() // outputs
    magnitudes = exact.map(torch.abs).answers(Layer.stock, grad.abs())
    for ours, *bounds in zip(answers, exact.answers(Layer.stock, grad), magnitudes, terms, strict=False):
        assert (ours.shape, ours.dtype) == (bounds[0].shape, torch.float32)
        assert_sum(ours, *bounds)
    return answers


def check_layout(call):
    grad = torch.zeros(call.stock().shape)
    with dnnl_ops.options(engine="simd"):
        ours, theirs = (call.answers(way, grad) for way in (Layer.ours, Layer.stock))
    assert [layout(x) for x in ours] == [layout(x) for x in theirs]
