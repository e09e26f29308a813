"""Draws filters, and holds them to the promise: stock's answer, taken in float64."""

import math
from dataclasses import dataclass, field

import torch
from support.oracle import assert_sum, channels_last, engines, layout

import dnnl_ops
from dnnl_ops.engines import stock

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


@dataclass
class Filter:
    input: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor | None = None
    options: dict = field(default_factory=dict)

    @property
    def name(self):
        return f"conv{self.weight.dim() - 2}d"

    @property
    def kwargs(self):
        return {"groups": self.input.shape[1 - self.weight.dim()]} | self.options

    def ours(self):
        return getattr(dnnl_ops.functional, self.name)(self.input, self.weight, self.bias, **self.kwargs)

    def stock(self):
        return stock.FUNCTIONS[self.name](self.input, self.weight, self.bias, **self.kwargs)

    def map(self, function):
        tensors = self.input, self.weight, self.bias
        return Filter(*(None if x is None else function(x.detach()) for x in tensors), self.options)

    def answers(self, way, grad):
        """The output and the input's gradient."""
        self.input.requires_grad_()
        output = way(self)
        return output.detach(), *torch.autograd.grad(output, self.input, grad.to(output))

    def __repr__(self):
        tensors = [(tuple(x.shape), x.stride()) for x in (self.input, self.weight)]
        return f"{self.input.dtype} {tensors}, bias {self.bias is not None}, {self.options}"


def outer(*lines):
    """The outer product of one line for each axis, as a weight of one channel."""
    return math.prod(torch.meshgrid(*lines, indexing="ij"))[None, None]


def gaussian(size, sigma=1.5):
    line = torch.exp(-((torch.arange(size) - (size - 1) / 2) ** 2) / (2 * sigma**2))
    return line / line.sum()


def _view(rng, tensor):
    """The same values, in some other strides."""
    dim = rng.randrange(tensor.dim())
    match rng.choice(("dense",) * 4 + ("channels_last",) * 3 + ("step", "crop", "transposed", "expanded")):
        case "channels_last":
            return channels_last(tensor)
        case "step":
            return torch.stack((tensor, tensor * math.nan), dim + 1).select(dim + 1, 0)
        case "crop":
            wide = torch.cat((tensor * math.nan, tensor), dim)
            wide = channels_last(wide) if rng.random() < 0.5 else wide
            return wide.narrow(dim, tensor.shape[dim], tensor.shape[dim])
        case "transposed":
            return tensor.transpose(dim, -1).contiguous().transpose(dim, -1)
        case "expanded":
            return tensor.narrow(dim, 0, 1).expand_as(tensor)
    return tensor


def draw(rng, most_elements=12_000, dtypes=(torch.float32, *FLOATS)):
    torch.manual_seed(rng.randrange(2**31))
    rank, dtype = rng.choice((1, 2, 2, 2, 3)), rng.choice(dtypes)
    batch, channels = rng.choice((1, 1, 2, 5)), rng.choice((1, 1, 2, 3, 3, 8, 17))
    outputs = channels * rng.choice((1, 1, 1, 2, 3))
    sizes, room = [], most_elements / batch / outputs
    for left in range(rank, 0, -1):
        sizes.insert(0, rng.randint(1, max(1, int(min(room, 2 * room ** (1 / left))))))
        room /= sizes[0]

    def each_axis(*choices):
        return [rng.choice(choices)] * rank if rng.random() < 0.6 else rng.choices(choices, k=rank)

    kernel = each_axis(1, 2, 3, 3, 3, 4, 5, 7, *(5, 11, 40)[: 4 - rank])
    stride, dilation = each_axis(*[1] * 6, 2, 2, 3, 5), each_axis(*[1] * 8, 2, 3, 9)
    reaches = [(k - 1) * gap for k, gap in zip(kernel, dilation, strict=True)]
    wanted = rng.choice(([0] * rank, [reach // 2 for reach in reaches], each_axis(0, 1, 2, 6)))
    padding = [max(p, (reach - n + 2) // 2) for p, reach, n in zip(wanted, reaches, sizes, strict=True)]
    if set(stride) == {1} and rng.random() < 0.2:
        padding = "same" if any(padding) else "valid"

    def window():
        return outer(*map(torch.randn, kernel)) if is_outer else torch.randn(1, 1, *kernel)

    is_outer, is_shared = rng.random() < 0.5, rng.random() < 0.5
    weight = torch.cat([window()] * outputs if is_shared else [window() for _ in range(outputs)])
    input = torch.randn(batch, channels, *sizes)
    for hole in (math.nan, math.inf, -math.inf) if rng.random() < 0.25 else ():
        input.masked_fill_(torch.rand(input.shape) < 0.002, hole)
    input, weight = _view(rng, input.to(dtype)), weight.to(dtype)
    return Filter(
        input[0] if batch == 1 and rng.random() < 0.2 else input,
        _view(rng, weight) if rng.random() < 0.3 else weight,
        torch.randn(outputs, 2).to(dtype)[:, 0] if rng.random() < 0.3 else None,
        {"stride": stride, "padding": padding, "dilation": dilation},
    )


def check(call, holes=False):
    """Assert that the SIMD engine gives stock's values, forward and backward. Returns its answers."""
    exact = call.map(lambda x: x.cpu().double().contiguous())
    grad = torch.randn(exact.stock().shape).to(call.input.dtype)
    for hole in (math.nan, math.inf) if holes else ():
        grad.masked_fill_(torch.rand(grad.shape) < 0.002, hole)
    with dnnl_ops.options(engine="simd", strict=True), dnnl_ops.record() as report:
        answers = call.map(lambda x: x).answers(Filter.ours, grad)
    assert engines(report, "forward") == engines(report, "backward") == {"simd"}, str(report)
    taps = call.weight[0].numel()
    terms = taps + (call.bias is not None), taps * len(call.weight) // call.kwargs["groups"]
    magnitudes = exact.map(torch.abs).answers(Filter.stock, grad.abs())
    for ours, *bounds in zip(answers, exact.answers(Filter.stock, grad), magnitudes, terms, strict=True):
        assert (ours.shape, ours.dtype) == (bounds[0].shape, call.input.dtype)
        assert_sum(ours, *bounds)
    return answers


def check_layout(call):
    grad = torch.zeros(call.stock().shape)
    with dnnl_ops.options(engine="simd"):
        ours, theirs = (call.map(lambda x: x).answers(way, grad) for way in (Filter.ours, Filter.stock))
    assert [layout(x) for x in ours] == [layout(x) for x in theirs]
