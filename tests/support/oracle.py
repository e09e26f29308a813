"""Runs one call through dnnl-ops, and holds it to the promise: stock's answer, taken in float64."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch

import dnnl_ops
from dnnl_ops.engines import stock


@dataclass
class Call:
    name: str
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)

    def ours(self, input):
        return getattr(dnnl_ops.functional, self.name)(input, *self.args, **self.kwargs)

    def stock(self, input):
        return stock.FUNCTIONS[self.name](input, *self.args, **self.kwargs)

    @property
    def rank(self):
        return len(self.args[0]) // 2 if self.name == "pad" else int(self.name[-2])


def parts(result):
    return result if isinstance(result, tuple) else (result, None)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def layout(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def engines(report, direction=None):
    return {row.engine for row in report.rows if direction in (None, row.direction)}


def assert_same(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0, equal_nan=True)


def assert_sum(actual, expected, magnitude, cells):
    """Within (4 + sqrt(n)) epsilons of the cells' magnitude, plus one rounding to the output's type."""
    actual, info = actual.cpu(), torch.finfo(actual.dtype)
    error = (
        (4 + math.sqrt(cells))
        * torch.finfo(torch.promote_types(actual.dtype, torch.float32)).eps
        * magnitude.abs()
    )
    error = error + (expected.abs() + error).clamp(min=info.tiny) * info.eps / 2
    right = ((actual - expected).abs() <= error) & expected.isfinite()
    right |= (actual == expected.to(actual.dtype)) | (actual.isnan() & expected.isnan())
    assert right.all(), f"at {(~right).nonzero()[0].tolist()}: {actual[~right][0]}, not {expected[~right][0]}"


def _window_cells(call, input, output):
    """The most cells in one window, and the most windows on one cell."""
    rank = call.rank
    if call.name == "pad":
        ones = torch.ones(input.shape[-rank - 1 :], dtype=torch.float64)[:1].requires_grad_()
        return 1, int(torch.autograd.grad(call.stock(ones).sum(), ones)[0].max())
    if call.name.startswith("adaptive"):
        sides = list(zip(input.shape[-rank:], output.shape[-rank:], strict=True))
        return [
            math.prod(min(-(-a // b) + bool(a % b), a) for a, b in s)
            for s in (sides, [s[::-1] for s in sides])
        ]
    kernel = torch.tensor(call.args[0] if call.args else call.kwargs["kernel_size"]).expand(rank)
    return int(kernel.prod()), int(torch.minimum(kernel, torch.tensor(output.shape[-rank:])).prod())


def _maximum(call, exact):
    """Stock's values and indices, with index -1 for a window that lies wholly in padding."""
    indexed = Call(call.name, call.args, call.kwargs | {"return_indices": True})
    values, indices = indexed.stock(exact)
    return values, indices.masked_fill(indexed.stock(torch.zeros_like(exact))[0].isinf(), -1)


def _stock_gradient(call, exact, indices, grad):
    if indices is None:
        leaf = exact.clone().requires_grad_()
        return torch.autograd.grad(call.stock(leaf), leaf, grad)[0]
    flat, grad = indices.flatten(-call.rank), grad.flatten(-call.rank)
    total = torch.zeros_like(exact).flatten(-call.rank)
    return total.scatter_add(-1, flat.clamp(min=0), grad.masked_fill(flat < 0, 0)).view_as(exact)


def _stock_strides(call, input, backward):
    """Stock's result and gradient on zeros in this layout, in a dtype for which it has every kernel."""
    twin = torch.zeros(input.untyped_storage().nbytes() // input.element_size() + 1)
    twin = twin.as_strided(input.shape, input.stride()).requires_grad_(backward)
    output = parts(call.stock(twin))[0]
    if not backward or output.isinf().any():  # Stock's backward is unsafe for windows wholly in padding.
        return output, None
    return output, torch.autograd.grad(output, twin, torch.zeros(output.shape))[0]


def check(call, input, engine="simd", backward=None, grad=None, aten=False, holes=False):
    """Assert stock's answer, forward and (by default, for floats) backward. Returns the report.

    With `aten`, the call goes through torch's own function, and reaches us below autograd. With `holes`, some
    of the gradient is not finite.
    """
    backward = input.is_floating_point() if backward is None else backward
    input = input.detach().requires_grad_(backward)
    exact = input.detach().cpu().double().clone(memory_format=torch.contiguous_format)
    patch = dnnl_ops.patch(level="aten") if aten and input.is_cpu else nullcontext()
    with patch, dnnl_ops.options(engine=engine, strict=True), dnnl_ops.record() as report:
        output, indices = parts((call.stock if aten else call.ours)(input))
        # What a named engine declines has stock's own faults, and its backward may write out of bounds.
        declined = engine != "auto" and "stock" in engines(report)
        if backward and not declined:
            grad = torch.randn(output.shape).to(output) if grad is None else grad.expand_as(output).to(output)
            for hole in (math.nan, math.inf, -math.inf) if holes else ():
                grad = grad.masked_fill((torch.rand(grad.shape) < 0.01).to(grad.device), hole)
            (gradient,) = torch.autograd.grad(output, input, grad)
    if engine == "simd" and output.numel():
        is_plain_mean = aten and backward and output.shape[-call.rank :].numel() == 1 and not report.rows
        assert engines(report) == {"simd"} or is_plain_mean, str(report)
    if declined:
        assert_same(output.detach(), parts(call.stock(input.detach().cpu()))[0])
        return report
    backward = backward and (engine == "auto" or "stock" not in engines(report))

    expected, found = _maximum(call, exact) if "max" in call.name else (call.stock(exact), None)
    like_output, like_gradient = _stock_strides(call, input, backward)
    assert (output.shape, output.dtype, output.device) == (expected.shape, input.dtype, input.device)
    if not output.numel():
        return report
    assert layout(output) == layout(like_output)
    assert output.untyped_storage().data_ptr() != input.untyped_storage().data_ptr()
    cells, overlap = _window_cells(call, input, output)
    if "avg" in call.name:
        assert_sum(output.detach(), expected, call.stock(exact.abs()), cells)
    else:
        least = -math.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
        assert_same(output.detach().double(), expected.clamp(min=least))
    if indices is not None:
        assert_same(indices, found)
        assert layout(indices) == layout(like_output)
    if backward:
        grad = grad.cpu().double()
        expected, magnitude = (_stock_gradient(call, exact, found, g) for g in (grad, grad.abs()))
        assert (gradient.dtype, gradient.device) == (input.dtype, input.device)
        assert_sum(gradient, expected, magnitude, overlap)
        assert like_gradient is None or layout(gradient) == layout(like_gradient)
    return report
