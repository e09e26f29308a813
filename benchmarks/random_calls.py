"""Random calls of each family for the speed sweep, as source code: what is printed is what was timed."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import random_inputs
from random_inputs import FLOATS, Input, cast, log_uniform, pick

# The most elements that all windows of a call may hold together, so that stock takes a fraction of a second.
MOST_WORK = 2**25
RANKS = {1: 2, 2: 6, 3: 2}
BYTES = {"uint8": 1}


@dataclass(frozen=True)
class Call:
    function: str
    tensors: dict[str, str]
    """The source of each positional argument, by its name."""
    kwargs: dict[str, Any]
    work: int
    differentiable: bool = True
    trained: tuple[str, ...] = ()
    """The tensors whose gradient is taken."""

    def __str__(self) -> str:
        lines = [f"{name} = {self.source(name)}" for name in self.tensors]
        if not self.trained:
            return "; ".join([*lines, self.expression])
        backward = f"torch.autograd.grad(y, [{', '.join(self.trained)}], torch.rand_like(y))"
        indexed = "[0]" if self.kwargs.get("return_indices") else ""
        return "; ".join([*lines, f"y = {self.expression}{indexed}", backward])

    def source(self, name: str) -> str:
        return self.tensors[name] + (".requires_grad_()" if name in self.trained else "")

    @property
    def expression(self) -> str:
        arguments = [*self.tensors, *(f"{key}={value!r}" for key, value in self.kwargs.items())]
        return f"F.{self.function}({', '.join(arguments)})"


def draw(family: str, random: Random) -> Call:
    """A call of bounded cost. Stock may still refuse it, as it lacks some kernels."""
    while (call := FAMILIES[family](random)).work > MOST_WORK:
        pass
    if not call.differentiable or random.random() > 0.3:
        return call
    first, *others = call.tensors
    return replace(call, trained=(first, *(others if random.random() < 0.4 else ())))


def _short(values: Iterable[Any]) -> Any:
    """One value where every axis has the same, as people write it."""
    values = tuple(values)
    return values[0] if len(set(values)) == 1 else values


def _call(function: str, x: Input, kwargs: dict[str, Any], work: int, **tensors: str) -> Call:
    return Call(function, {"x": x.source, **tensors}, kwargs, work, x.dtype in FLOATS)


def _windows(random: Random, x: Input, usual: tuple[int, ...], dilates: bool) -> tuple[list[int], int]:
    """A window that fits the input without padding, and its dilation."""
    rank = len(x.sizes)
    match pick(random, {"usual": 12, "wide": 2, "line": 3, "any": 3}):
        case "usual":
            kernel = [random.choice(usual)] * rank
        case "wide":
            kernel = [log_uniform(random, 8, 64)] * rank
        case "line":
            kernel = [1] * rank
            kernel[random.randrange(rank)] = log_uniform(random, 2, 64)
        case _:
            kernel = [log_uniform(random, 1, size) for size in x.sizes]
    dilation = pick(random, {1: 16, 2: 2, 3: 1, 8: 1}) if dilates else 1
    return [min(k, (size - 1) // dilation + 1) for k, size in zip(kernel, x.sizes, strict=True)], dilation


def _window_work(x: Input, kernel: list[int], stride: list[int], padding: list[int]) -> int:
    axes = zip(x.sizes, kernel, stride, padding, strict=True)
    return x.planes * math.prod(k * ((size + 2 * p - k) // s + 1) for size, k, s, p in axes)


def _pooling(random: Random) -> Call:
    rank = pick(random, RANKS)
    kind = pick(random, {"max": 7, "avg": 6, "adaptive_avg": 4, "adaptive_max": 2})
    x = random_inputs.draw(random, rank, FLOATS | (BYTES | {"quint8": 1} if kind == "max" else {}))
    kwargs: dict[str, Any] = {}
    if kind.startswith("adaptive"):
        parts = random.choice((2, 3, 6, 7))
        outputs = random.choice(
            [
                [1] * rank,
                [1] * rank,
                [parts] * rank,
                [max(1, size // parts) for size in x.sizes],
                [random.choice((1, size)) for size in x.sizes],
                [log_uniform(random, 1, 2 * size) for size in x.sizes],
            ]
        )
        kwargs["output_size"] = _short(outputs)
        work = x.planes * math.prod(map(max, x.sizes, outputs))
    else:
        kernel, dilation = _windows(random, x, (2, 2, 3, 3, 3, 4, 5, 7), dilates=kind == "max")
        stride = random.choice([kernel, kernel, [1] * rank, [2] * rank, [random.randint(1, 9)] * rank])
        padding = [k // 2 for k in kernel] if random.random() < 0.5 else [0] * rank
        kwargs |= {"kernel_size": _short(kernel), "stride": _short(stride), "padding": _short(padding)}
        kwargs |= {"dilation": dilation} if dilation > 1 else {}
        # Dilated, a window of the overhang may lie wholly in padding, where stock's backward is unsafe.
        kwargs |= {"ceil_mode": True} if dilation == 1 and random.random() < 0.15 else {}
        kwargs |= {"count_include_pad": False} if kind == "avg" and random.random() < 0.25 else {}
        work = _window_work(x, kernel, stride, padding)
    if "max" in kind and x.dtype in FLOATS and random.random() < 0.2:
        kwargs["return_indices"] = True
    return _call(f"{kind}_pool{rank}d", x, kwargs, work)


def _padding(random: Random) -> Call:
    x = random_inputs.draw(random, pick(random, RANKS), FLOATS | BYTES)
    mode = random.choice(("reflect", "replicate", "circular"))
    usual, even = random.choice((1, 1, 2, 3, 5, 15)), random.random() < 0.7
    pad, work = [], x.planes
    for size in reversed(x.sizes):
        sides = [usual] * 2 if even else [log_uniform(random, 1, size + 1) - 1 for _ in range(2)]
        pad += [min(side, size - (mode == "reflect")) for side in sides]
        work *= size + sum(pad[-2:])
    return _call("pad", x, {"pad": tuple(pad), "mode": mode}, work)


def _filters(random: Random) -> Call:
    rank = pick(random, RANKS)
    x = random_inputs.draw(random, rank)
    channels = x.shape[1]
    kernel, dilation = _windows(random, x, (2, 3, 3, 3, 5, 5, 7, 11), dilates=True)
    stride = [pick(random, {1: 14, 2: 4, 3: 1, 4: 1})] * rank
    padding = [k // 2 * dilation for k in kernel] if random.random() < 0.6 else [0] * rank
    outputs = channels * pick(random, {1: 16, 2: 2, 3: 1, 8: 1})
    # One call in twenty is an ordinary convolution, which must not pay for the others.
    groups = 1 if channels <= 64 and random.random() < 0.05 else channels
    shape = (outputs, channels // groups, *kernel)
    if groups == channels and random.random() < 0.5:  # An outer product, the same for every channel.
        lines = [tuple(k if axis == along else 1 for axis, k in enumerate(kernel)) for along in range(rank)]
        weight = f"({' * '.join(f'torch.rand{line}' for line in lines)}).repeat{(*shape[:2], *[1] * rank)}"
    else:
        weight = f"torch.randn{shape}"
    tensors = {"w": cast(weight, x.dtype)}
    tensors |= {"b": cast(f"torch.randn({outputs})", x.dtype)} if random.random() < 0.25 else {}
    kwargs = {"stride": stride[0], "padding": _short(padding), "dilation": dilation, "groups": groups}
    reach = [(k - 1) * dilation + 1 for k in kernel]
    places = _window_work(x, reach, stride, padding) // math.prod(reach) * outputs // groups
    # Outside float32, stock unfolds the input for each group in turn.
    work = places * (math.prod(kernel) + 4) // 4 if x.dtype == "float32" else places * math.prod(kernel) * 4
    return _call(f"conv{rank}d", x, kwargs, work, **tensors)


def _linear(random: Random) -> Call:
    rows, inputs, outputs = (log_uniform(random, least, 4096) for least in (1, 16, 16))
    shapes = {"x": (rows, inputs), "w": (outputs, inputs), "b": (outputs,)}
    tensors = {name: f"torch.randn{shape}" for name, shape in shapes.items()}
    return Call("linear", tensors, {}, (rows + 16) * inputs * outputs // 16)


def _convolution(random: Random) -> Call:
    if random.random() < 0.1:
        return _linear(random)
    rank = pick(random, RANKS)
    x = random_inputs.draw(random, rank, {"float32": 1}, batched=True)
    channels, elements = x.shape[1], x.planes * math.prod(x.sizes)
    if random.random() < 0.25:
        function = pick(random, {"batch_norm": 3, "instance_norm": 1, "prelu": 1})
        if function == "prelu":
            return _call(function, x, {}, elements, w=f"torch.rand({random.choice((1, channels))})")
        kwargs = {"running_mean": None, "running_var": None}
        return _call(function, x, kwargs | ({"training": True} if function == "batch_norm" else {}), elements)
    outputs = random.choice((channels, channels, 2 * channels, 3, 16, 24, 64, 256))
    groups = pick(random, {1: 6, math.gcd(channels, outputs, 4): 1, math.gcd(channels, outputs): 1})
    kernel, stride = pick(random, {1: 3, 2: 1, 3: 6, 4: 1, 5: 1, 7: 1}), pick(random, {1: 6, 2: 3, 4: 1})
    dilation, transposed = pick(random, {1: 9, 2: 1}), random.random() < 0.15
    sizes = (channels, outputs // groups) if transposed else (outputs, channels // groups)
    tensors = {"w": f"torch.randn{(*sizes, *[kernel] * rank)}"}
    tensors |= {"b": f"torch.randn({outputs})"} if random.random() < 0.5 else {}
    options = {
        "stride": stride,
        "padding": (kernel - 1) // 2 * dilation,
        "dilation": dilation,
        "groups": groups,
    }
    places = elements // channels * (stride**rank if transposed else 1)
    work = places * (2 * outputs + math.prod(sizes) * kernel**rank // stride**rank // 16)
    if kernel == 1 < stride and min(channels, outputs) < 8 * groups:
        work = MOST_WORK + 1  # In channels_last, stock's weight gradient corrupts the heap.
    return _call(f"conv{'_transpose' * transposed}{rank}d", x, options, work, **tensors)


def _resampling(random: Random) -> Call:
    return pick(random, {_interpolate: 7, _grid_sample: 2, _affine_grid: 1})(random)


def _interpolate(random: Random) -> Call:
    rank = pick(random, RANKS)
    x = random_inputs.draw(random, rank, FLOATS | BYTES)
    linear = ("linear", "bilinear", "trilinear")[rank - 1]
    mode = pick(random, {"nearest": 3, "nearest-exact": 1, linear: 6, "area": 1, "bicubic": 3 * (rank == 2)})
    kwargs: dict[str, Any] = {}
    if random.random() < 0.5:
        scale = random.choice((2, 2, 2, 4, 8, 1.5, 1, 0.5, 0.5, 0.25, 0.3, 0.05))
        kwargs["scale_factor"] = scale = scale if min(x.sizes) * scale >= 1 else 2
        outputs = [int(size * scale) for size in x.sizes]
    else:
        outputs = [log_uniform(random, max(1, size / 8), 4 * size) for size in x.sizes]
        kwargs["size"] = tuple(outputs)
    kwargs["mode"] = mode
    if mode in (linear, "bicubic"):
        kwargs |= {"align_corners": True} if random.random() < 0.25 else {}
        # To one column, stock antialiases wrongly in every dtype, so nothing would judge our answer.
        kwargs |= {"antialias": True} if rank == 2 and random.random() < 0.3 and outputs[1] > 1 else {}
    taps = 8 if mode == "bicubic" else 2**rank if mode == linear else 2
    return _call("interpolate", x, kwargs, x.planes * math.prod(map(max, x.sizes, outputs)) * taps)


def _grid_sample(random: Random) -> Call:
    rank = pick(random, {2: 3, 3: 1})
    # On a large image of 16-bit floats, stock's own kernel corrupts the heap.
    dtypes = FLOATS if rank == 3 else {name: FLOATS[name] for name in ("float32", "float64")}
    x = random_inputs.draw(random, rank, dtypes, batched=True)
    outputs = x.sizes if random.random() < 0.6 else [log_uniform(random, 1, 2 * size) for size in x.sizes]
    batch = x.shape[0]
    if random.random() < 0.7:
        theta = f"torch.eye({rank}, {rank + 1}) + 0.2 * torch.randn{(batch, rank, rank + 1)}"
        grid = f"F.affine_grid({theta}, {(batch, 1, *outputs)}, False)"
    else:
        grid = f"torch.randn{(batch, *outputs, rank)}"
    kwargs = {
        "mode": pick(random, {"bilinear": 6, "nearest": 2, "bicubic": 2 * (rank == 2)}),
        "padding_mode": random.choice(("zeros", "zeros", "border", "reflection")),
        "align_corners": random.random() < 0.3,
    }
    work = batch * (x.shape[1] + 4) * math.prod(outputs) * 2**rank
    return _call("grid_sample", x, kwargs, work, grid=cast(grid, x.dtype))


def _affine_grid(random: Random) -> Call:
    rank, batch = pick(random, {2: 3, 3: 1}), random.choice(random_inputs.BATCHES)
    side = log_uniform(random, 2, (2**21 / batch) ** (1 / rank))
    size = (batch, 3, *(log_uniform(random, max(2, side / 2), 2 * side) for _ in range(rank)))
    theta = cast(f"torch.randn{(batch, rank, rank + 1)}", pick(random, FLOATS))
    kwargs = {"size": size, "align_corners": random.random() < 0.3}
    return Call("affine_grid", {"theta": theta}, kwargs, 4 * math.prod(size))


FAMILIES: dict[str, Callable[[Random], Call]] = {
    "pooling": _pooling,
    "padding": _padding,
    "filters": _filters,
    "convolution": _convolution,
    "resampling": _resampling,
}
