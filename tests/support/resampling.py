"""Random resampling calls, and the check that holds them to stock's answer."""

import math

import torch
from support.oracle import assert_same, assert_sum, channels_last, engines, layout

import dnnl_ops
from dnnl_ops.engines.stock import FUNCTIONS as STOCK

FLOATS = (torch.float32, torch.float32, torch.float64, torch.bfloat16, torch.float16)
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
# On both sides of every vector width, and long enough to be cut into tiles.
SIDES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 100, 150, 333, 1500)
CHANNELS = (1, 1, 2, 3, 3, 4, 5, 8, 16, 17, 40, 130)


def shrunk(rng, sizes, most):
    sizes = list(sizes)
    while math.prod(sizes) > max(most, 1):
        axis = rng.randrange(len(sizes))
        sizes[axis] = max(sizes[axis] // 3, 1)
    return sizes


def with_holes(rng, tensor):
    if tensor.is_floating_point() and rng.random() < 0.3:
        for hole in (math.nan, math.inf, -math.inf):
            tensor = tensor.masked_fill(torch.rand(tensor.shape) < 0.01, hole)
    return tensor


def laid_out(rng, tensor):
    """The same shape in any layout: dense, sliced, transposed or expanded."""
    if rng.random() < 0.35:
        tensor = channels_last(tensor)
    dim = rng.randrange(tensor.dim())
    match rng.choice(("dense", "dense", "dense", "narrowed", "stepped", "transposed", "expanded")):
        case "narrowed":
            return torch.cat([tensor, tensor], dim).narrow(dim, 1, tensor.shape[dim])
        case "stepped":
            return torch.cat([tensor, tensor], dim)[(slice(None),) * dim + (slice(None, None, 2),)]
        case "transposed":
            return tensor.transpose(dim, -1).contiguous().transpose(dim, -1)
        case "expanded":
            return tensor.narrow(dim, 0, 1).expand_as(tensor)
    return tensor


def noise(rng, shape, dtype):
    values = torch.randn(shape, dtype=torch.float64) if dtype.is_floating_point else torch.randint(256, shape)
    return laid_out(rng, with_holes(rng, values.to(dtype)))


def widened(tensor):
    """Stock rounds the weights and coordinates of 16-bit floats to 16 bits. We keep those of float32."""
    if tensor.dtype not in (torch.bfloat16, torch.float16):
        return tensor.detach()
    storage = tensor.detach().as_strided([tensor.untyped_storage().nbytes() // 2], [1], 0)
    return storage.float().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def draw_interpolation(rng, kind, dtypes=FLOATS, most=20_000):
    """An input and the keywords of a call. `kind` is a mode, with "linear" for that of any rank."""
    torch.manual_seed(rng.getrandbits(32))
    mode, _, antialias = kind.partition("+")
    rank = 2 if antialias or mode == "bicubic" else rng.choice((1, 2, 2, 3))
    planes = rng.choice((1, 1, 2, 3)), rng.choice(CHANNELS)
    sizes = shrunk(rng, (rng.choice(SIDES) for _ in range(rank)), most // math.prod(planes))
    factors = [
        rng.choice((1, 2, 2, 3, 8, 0.5, 0.5, 0.25, 0.1, 1.01, 2.02, rng.uniform(0.02, 4))) for _ in sizes
    ]
    factors = [factor if size * factor >= 1 else 1.5 for size, factor in zip(sizes, factors, strict=True)]
    outputs = [int(size * factor) for size, factor in zip(sizes, factors, strict=True)]
    kwargs = {"mode": LINEAR[rank] if mode == "linear" else mode, "antialias": bool(antialias)}
    if rng.random() < 0.5 and math.prod((*planes, *outputs)) <= 4 * most:
        kwargs |= {"scale_factor": factors, "recompute_scale_factor": rng.random() < 0.2}
    else:
        outputs = [rng.choice((output, rng.choice(SIDES))) for output in outputs]
        kwargs["size"] = shrunk(rng, outputs, 4 * most // math.prod(planes))
    if "nearest" not in mode:
        kwargs["align_corners"] = rng.random() < 0.35
    return noise(rng, (*planes, *sizes), rng.choice(dtypes)), kwargs


def _stock_interpolation(input, grad, kwargs):
    input = input.requires_grad_(grad is not None)
    output = STOCK["interpolate"](input, **kwargs)
    if kwargs.get("antialias") and output.shape[-1] == 1:  # Stock gives every row the first one's weights.
        turned = {name: value[::-1] if isinstance(value, list) else value for name, value in kwargs.items()}
        output.detach().copy_(STOCK["interpolate"](input.detach().mT, **turned).mT)
    return output.detach(), None if grad is None else torch.autograd.grad(output, input, grad)[0]


def check_interpolation(rng, input, kwargs):
    """Assert that our kernels give stock's values and layouts, forward and backward."""
    input = input.detach().requires_grad_(input.is_floating_point())
    grad = gradient = None
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        output = dnnl_ops.functional.interpolate(input, **kwargs)
        if input.requires_grad:
            grad = noise(rng, output.shape, input.dtype)
            (gradient,) = torch.autograd.grad(output, input, grad)
    assert engines(report) == {"simd"}, str(report)
    input, grad = widened(input), None if grad is None else widened(grad)
    expected, expected_gradient = _stock_interpolation(input, grad, kwargs)
    assert (output.shape, layout(output)) == (expected.shape, layout(expected))
    if "nearest" in kwargs["mode"]:
        assert_same(output.detach(), expected.to(output.dtype))
    if grad is None:
        return

    sizes = [tensor.detach().nan_to_num(0, 0, 0).abs() for tensor in (input, grad)]
    if kwargs["mode"] == "bicubic":  # Its weights have both signs, and their magnitudes add up to under 2.
        sizes = [torch.full_like(size, 2 * size.max().item()) for size in sizes]
    magnitude, gradient_magnitude = _stock_interpolation(*sizes, kwargs)
    if kwargs["mode"] == "bicubic":
        gradient_magnitude = gradient_magnitude.abs() + sizes[1].max()
    ratios = [after / before for before, after in zip(input.shape[2:], output.shape[2:], strict=True)]
    taps = 4 if kwargs["mode"] == "bicubic" else 2
    terms = math.prod(taps * max(1, 1 / ratio if kwargs.get("antialias") else 1) for ratio in ratios)
    assert_sum(output.detach(), expected, magnitude, terms)
    assert_sum(gradient, expected_gradient, gradient_magnitude, math.prod(taps * max(1, r) for r in ratios))
    assert layout(gradient) == layout(expected_gradient)


def draw_sampling(rng, rank, mode, most=10_000, dtypes=FLOATS):
    """An input, a grid and the keywords of a call of grid_sample."""
    torch.manual_seed(rng.getrandbits(32))
    dtype, batch, channels = rng.choice(dtypes), rng.choice((1, 1, 2, 3)), rng.choice(CHANNELS)
    sizes, outputs = (
        shrunk(rng, (rng.choice(SIDES) for _ in range(rank)), most // batch // channels) for _ in range(2)
    )
    grid = torch.randn(batch, *outputs, rank, dtype=torch.float64) * rng.choice((0.3, 1, 1, 5))
    if rng.random() < 0.4:  # On the elements and halfway between them, where the last bit decides.
        steps = torch.tensor(sizes[::-1]) - rng.choice((0, 0.999999999999))
        grid = (grid * steps).round() / steps
    if rng.random() < 0.2:
        grid = grid.masked_fill(torch.rand(grid.shape) < 0.02, rng.choice((1e6, -3e7, 4e9, -1e30)))
    grid = with_holes(rng, grid.to(dtype))
    grid = grid.movedim(-1, 1).contiguous().movedim(1, -1) if rng.random() < 0.2 else grid
    kwargs = {
        "mode": mode,
        "padding_mode": rng.choice(("zeros", "border", "reflection")),
        "align_corners": rng.random() < 0.5,
    }
    return noise(rng, (batch, channels, *sizes), dtype), laid_out(rng, grid), kwargs


def check_sampling(input, grid, kwargs):
    with dnnl_ops.options(engine="simd"), dnnl_ops.record() as report:
        output = dnnl_ops.functional.grid_sample(input, grid, **kwargs)
    assert engines(report) == {"simd"}, str(report)
    input, grid = widened(input), widened(grid)
    expected = STOCK["grid_sample"](input, grid, **kwargs)
    assert (output.shape, output.stride()) == (expected.shape, expected.stride())
    sizes = input.nan_to_num(0, 0, 0).abs()
    if kwargs["mode"] == "nearest":
        assert_same(output, expected.to(output.dtype))
    elif kwargs["mode"] == "bicubic":
        assert_sum(output, expected, 2 * sizes.max(), 16)
    else:
        assert_sum(output, expected, STOCK["grid_sample"](sizes, grid, **kwargs), 2 ** grid.shape[-1])
