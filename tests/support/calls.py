"""Random valid calls. `rng` is a random.Random: hypothesis's own, or a seeded one."""

import math

import torch
from support.oracle import Call, channels_last

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
FAMILIES = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "pad")
# On both sides of every vector width, from 2 doubles to 32 shorts.
EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
# Long enough to be cut into several tiles.
LONG_SIDES = {1: (700, 7001, 40000), 2: (90, 150, 300, 7001), 3: (40, 90, 7001)}


def sides(rng, rank, most_cells):
    chosen = [
        rng.choice(EDGES if rng.random() < 0.8 else LONG_SIDES[rank]) + rng.choice((0, 0, 0, 3))
        for _ in range(rank)
    ]
    while math.prod(chosen) > most_cells:
        axis = rng.randrange(rank)
        chosen[axis] = max(chosen[axis] // 3, 1)
    return chosen


def sliding(rng, family, sizes):
    rank, axes = len(sizes), []
    usual = rng.choice((None, None, None, (2, 2), (3, 2), (3, 1), (4, 4)))
    for size in sizes:
        kernel = rng.choice(
            (1, 2, 3, 4, 5, 6, 7, 9, 13, 25, 31, 70, min(size, 300))[: 8 if rank == 3 else None]
        )
        kernel, stride = usual or (kernel, rng.choice((1, 1, 1, 2, 2, 3, 4, 5, kernel)))
        dilation = rng.choice((1, 1, 1, 2, 3)) if family == "max_pool" and not usual else 1
        padding = rng.choice((0, kernel // 2, rng.randint(0, kernel // 2)))
        if (kernel - 1) * dilation >= size + (0 if (family, rank) == ("avg_pool", 3) else 2 * padding):
            kernel, dilation, padding = min(kernel, size), 1, min(padding, size // 2)
        axes.append((kernel, stride, padding, dilation))
    kernel, stride, padding, dilation = zip(*axes, strict=True)
    kwargs = {"ceil_mode": rng.random() < 0.3}
    if family == "max_pool":
        kwargs |= {"dilation": dilation, "return_indices": rng.random() < 0.4}
    else:
        kwargs["count_include_pad"] = rng.random() < 0.5
        if rank > 1 and rng.random() < 0.15:
            kwargs["divisor_override"] = rng.choice((1, 2, 3, -2, -7))
    return Call(f"{family}{rank}d", (kernel, stride, padding), kwargs)


def adaptive(rng, family, sizes):
    rank = len(sizes)
    outputs = [
        rng.choice((1, 2, 3, 7, size, size // 2 + 1, max(size // 3, 1), size + 1, 2 * size + 1))
        for size in sizes
    ]
    outputs = rng.choice((outputs, outputs, outputs, [1] * rank, [*outputs[:1], 1, 1][:rank]))
    if rank > 1 and rng.random() < 0.1:
        outputs[0] = None
    kwargs = {"return_indices": rng.random() < 0.5} if "max" in family else {}
    return Call(f"{family}{rank}d", (tuple(outputs),), kwargs)


def padding(rng, sizes):
    mode, pads = rng.choice(("reflect", "replicate", "circular")), []
    for size in reversed(sizes):
        most = {"reflect": size - 1, "replicate": min(2 * size + 5, 70), "circular": size}[mode]
        before, after = (
            rng.choice((0, min(1, most), min(3, most), rng.randint(-size, most), rng.randint(0, most)))
            for _ in range(2)
        )
        wraps_twice = mode == "circular" and max(before, after, 1) > size + min(before, 0) + min(after, 0)
        pads += (0, 0) if wraps_twice or before + size + after < 1 else (before, after)
    return Call("pad", (tuple(pads),), {"mode": mode})


def values(rng, shape, dtype, special=True):
    generator = torch.Generator().manual_seed(rng.randrange(1000))
    if not dtype.is_floating_point:
        info = torch.iinfo(dtype)
        return torch.randint(
            info.min, rng.choice((info.min + 2, info.max + 1)), shape, generator=generator
        ).to(dtype)
    cells = torch.randn(shape, generator=generator, dtype=torch.float64)
    kind = rng.choice(("normal", "normal", "ties", "constant", "holes") if special else ("normal", "ties"))
    if kind == "ties":
        cells = cells.round().clamp(-1, 1)
    elif kind == "constant":
        cells = torch.full(shape, rng.choice((0.1, 1.0000001, 1.7, 1e-6, -math.inf, math.nan)))
    elif kind == "holes":
        for hole in (math.nan, -math.nan, math.inf, -math.inf):
            cells[torch.rand(shape, generator=generator) < rng.choice((0, 0, 0.002, 0.1, 0.9))] = hole
    return cells.to(dtype)


def laid_out(rng, tensor):
    kind = rng.choice(
        ("plain",) * 4 + ("channels_last",) * 4 + ("sliced", "transposed", "expanded", "unbatched")
    )
    if kind == "channels_last":
        return channels_last(tensor)
    if kind == "sliced":
        wider = torch.cat([tensor, tensor, tensor[..., :1]], -1)
        return rng.choice((wider, channels_last(wider)))[..., 1::2]
    if kind == "transposed":
        return tensor.mT.contiguous().mT
    if kind == "expanded":
        return tensor[:1, :1].expand_as(tensor)
    return rng.choice((tensor, channels_last(tensor)))[0] if kind == "unbatched" else tensor


def draw(rng, family, dtypes=FLOATS, most_cells=100_000, special=True, planes=None):
    """A call of the family, and its input. `planes` fixes the batch and the channels."""
    rank = rng.choice((1, 2, 2, 3))
    batch, channels = planes or (rng.choice((1, 2, 3)), rng.choice((1, 2, 3, *EDGES, 530)))
    sizes = sides(rng, rank, most_cells // (batch * channels))
    if family == "pad":
        call = padding(rng, sizes)
    else:
        call = (adaptive if family.startswith("adaptive") else sliding)(rng, family, sizes)
    return call, laid_out(rng, values(rng, (batch, channels, *sizes), rng.choice(dtypes), special))


def everyday():
    """One call of every op, by its name, with the shape of an input. Each has uneven or clipped windows."""
    found = {}
    for rank, shape in ((1, (2, 3, 11)), (2, (2, 3, 7, 8)), (3, (2, 2, 4, 5, 6))):
        for family, args, kwargs in (
            ("max_pool", (3, 2, 1), {"ceil_mode": True}),
            ("avg_pool", (3, 2, 1), {"count_include_pad": False}),
            ("adaptive_max_pool", ((3, 2, 4)[:rank],), {}),
            ("adaptive_avg_pool", ((3, 2, 4)[:rank],), {}),
        ):
            found[f"{family}{rank}d"] = Call(f"{family}{rank}d", args, kwargs), shape
        pads = (2, 1, -1, 3, 0, 1)[: 2 * rank]
        found[f"reflection_pad{rank}d"] = Call("pad", (pads,), {"mode": "reflect"}), shape
        found[f"replication_pad{rank}d"] = Call("pad", (pads,), {"mode": "replicate"}), shape
    return found


EVERYDAY = everyday()
# One op of every family, with the 1-D ones that aten runs as planes of one row.
SOME = (
    "max_pool1d",
    "max_pool2d",
    "avg_pool3d",
    "adaptive_max_pool2d",
    "adaptive_avg_pool1d",
    "reflection_pad2d",
)
