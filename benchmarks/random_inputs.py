"""Random input tensors for the speed sweep, as the source code that makes them."""

import math
from dataclasses import dataclass
from random import Random
from typing import TypeVar

T = TypeVar("T")

# From a tiny tensor to 64 MiB of float32, which is past the cache.
ELEMENTS = {(2**6, 2**12): 15, (2**12, 2**20): 68, (2**20, 2**22): 13, (2**22, 2**24): 4}
CHANNELS = (1, 1, 2, 3, 3, 3, 4, 7, 8, 16, 17, 32, 64, 96, 144, 256, 512, 768, 2048, 3071)
BATCHES = (1, 1, 1, 1, 2, 2, 4, 8, 17, 32, 257)
FLOATS = {"float32": 14, "float64": 2, "bfloat16": 2, "float16": 2}
DENORMAL = {"float32": 1e-40, "float64": 1e-310, "bfloat16": 1e-39, "float16": 1e-6}


def pick(random: Random, weights: dict[T, int]) -> T:
    return random.choices(list(weights), list(weights.values()))[0]


def log_uniform(random: Random, low: float, high: float) -> int:
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    """With a batch axis, even where the tensor has none."""
    dtype: str
    source: str

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.shape[2:]

    @property
    def planes(self) -> int:
        return self.shape[0] * self.shape[1]


def draw(random: Random, rank: int, dtypes: dict[str, int] = FLOATS, *, batched: bool = False) -> Input:
    shape, dtype = _shape(random, rank), pick(random, dtypes)
    stored, view = _view(random, shape)
    source = _values(random, stored, dtype)
    if rank > 1 and random.random() < 0.35:
        source += f".contiguous(memory_format=torch.channels_last{'_3d' if rank == 3 else ''})"
    if dtype == "quint8":
        source = f"torch.quantize_per_tensor({source}, 0.05, 128, torch.quint8)"
    unbatched = shape[0] == 1 and not batched and random.random() < 0.1
    return Input(shape, dtype, source + view + ("[0]" if unbatched else ""))


def cast(source: str, dtype: str) -> str:
    return source if dtype in ("float32", "quint8") else f"{source}.to(torch.{dtype})"


def _shape(random: Random, rank: int) -> tuple[int, ...]:
    room = log_uniform(random, *pick(random, ELEMENTS))
    channels = random.choice([count for count in CHANNELS if count * 3**rank <= room])
    batch = random.choice([count for count in BATCHES if count * channels * 3**rank <= room])
    # Mostly near a square, and else of any aspect ratio.
    even = random.random() < 0.7
    shares = [random.uniform(0.9, 1.1) if even else random.expovariate(1) ** 2 for _ in range(rank)]
    sizes = (round((room / batch / channels) ** (share / sum(shares))) for share in shares)
    return batch, channels, *sizes


def _view(random: Random, shape: tuple[int, ...]) -> tuple[tuple[int, ...], str]:
    """The shape to allocate, and the code that makes a view of `shape` from it."""
    batch, channels, *sizes = shape
    stored = list(shape)
    kinds = ("channels", "crop", "step", "transposed", "tokens", "same batch", "same channels")
    match random.choice(kinds) if random.random() < 0.25 else "dense":
        case "channels":
            return (batch, 2 * channels, *sizes), f"[:, :{channels}]"
        case "crop":
            return (batch, channels, *(size + 2 for size in sizes)), f"[...{', 1:-1' * len(sizes)}]"
        case "step":
            return (*shape[:-1], 2 * shape[-1]), "[..., ::2]"
        case "transposed":
            return (*shape[:-2], shape[-1], shape[-2]), ".transpose(-1, -2)"
        case "tokens":
            return (batch, sizes[0] + 1, *sizes[1:], channels), "[:, 1:].movedim(-1, 1)"
        case "same batch":
            stored[0] = 1
        case "same channels":
            stored[1] = 1
    return tuple(stored), "" if tuple(stored) == shape else f".expand{shape}"


def _values(random: Random, shape: tuple[int, ...], dtype: str) -> str:
    if dtype == "uint8":
        return f"torch.randint(256, {shape}, dtype=torch.uint8)"
    if dtype == "quint8":
        return f"torch.randn{shape}"
    sources = {
        f"torch.randn{shape}": 40,
        f"torch.randn{shape}.relu()": 3,
        f"torch.zeros{shape}": 1,
        f"torch.full({shape}, torch.nan)": 2,
        f"torch.full({shape}, -torch.inf)": 1,
        f"torch.randn{shape}.add(3).sqrt()": 1,  # About one NaN in a thousand.
        "denormal": 2,
    }
    source = pick(random, sources)
    if source == "denormal":
        return f"torch.randn{shape}.double().mul({DENORMAL[dtype]}).to(torch.{dtype})"
    return cast(source, dtype)
