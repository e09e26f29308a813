"""What a call returned, as a flat list of values, and whether that is the expected answer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

GRADIENT = "the gradient"
# Of the largest magnitude: for a whole model's output, or that of a program that is not ours.
MODEL_TOLERANCE = 1e-3


class Answer(dict[str, Any]):
    """Each part of a result, by the way to it."""


class Exact(NamedTuple):
    """An expected part, known more exactly than `dtype` holds it. A result may be off by `error`, if any."""

    values: Tensor
    dtype: torch.dtype
    error: Tensor | None = None


class Mismatch(Exception):
    """A result that is not the expected answer. `size` is as `check` would have returned it."""

    def __init__(self, why: str, size: float = math.inf) -> None:
        super().__init__(why)
        self.size = size


def parts(value: Any, path: str, inside: frozenset[int] = frozenset()) -> Iterator[tuple[str, Any]]:
    """Each tensor, number and string in any nest of containers and objects, with the way to it."""
    if id(value) in inside or isinstance(value, (nn.Module, ModuleType, type)):
        return
    if isinstance(value, (Tensor, bool, int, float, complex, str, bytes)):
        yield path, value
        return
    if hasattr(value, "__array_interface__"):  # NumPy's arrays and scalars, and Pillow's images.
        array = np.array(value)
        if array.dtype.kind in "biufc":
            yield path, torch.from_numpy(array)
            return
        value = array.tolist()
        if not isinstance(value, list):
            yield from parts(value, path, inside)
            return
    if isinstance(value, list) and len(value) > 8 and all(type(member) is float for member in value):
        yield path, torch.tensor(value)  # such as an embedding from a pipeline
        return
    if isinstance(value, Mapping):
        members = [(f"[{key!r}]", member) for key, member in value.items()]
    elif isinstance(value, (list, tuple)):
        members = [(f"[{index}]", member) for index, member in enumerate(value)]
    elif is_dataclass(value):
        members = [(f".{field.name}", getattr(value, field.name, None)) for field in fields(value)]
    else:
        members = [(f".{name}", member) for name, member in getattr(value, "__dict__", {}).items()]
    for step, member in members:
        yield from parts(member, path + step, inside | {id(value)})


def tensors(value: Any) -> list[Tensor]:
    return [part for _, part in parts(value, "") if isinstance(part, Tensor)]


def answer_of(value: Any, name: str) -> Answer:
    """With copies of the tensors, since the next call may write to the same memory."""
    return Answer((path, _dense(x).clone() if isinstance(x, Tensor) else x) for path, x in parts(value, name))


def _dense(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.is_nested:
        return torch.cat([member.flatten() for member in tensor.unbind()])
    return (tensor.dequantize() if tensor.is_quantized else tensor.to_dense()).as_subclass(Tensor)


def _pairs(actual: Any, expected: Any) -> list[tuple[str, Any, Any]]:
    got, wanted = (x if isinstance(x, Answer) else dict(parts(x, "the output")) for x in (actual, expected))
    if unmatched := got.keys() ^ wanted.keys():
        raise Mismatch(f"only one of them has {min(unmatched)}")
    return [(path, got[path], part) for path, part in wanted.items()]


def check(actual: Any, expected: Any, tolerance: float | None = None, *, strides: bool = False) -> float:
    """The largest difference, as a share of its part's largest value. Raises Mismatch if one is too large.

    Floats may differ by `tolerance`, or else by the square root of their epsilon. All else must be equal.
    """
    found = [_difference(*pair, tolerance, strides) for pair in _pairs(actual, expected)]
    size = max((size for size, _ in found), default=0.0)
    if why := next((why for _, why in found if why), ""):
        raise Mismatch(why, size)
    return size


def cosine(actual: Any, expected: Any) -> float:
    """For an answer of lower precision: the mean over a part's rows, in the part where that is least."""
    means = []
    for path, got, wanted in _pairs(actual, expected):
        if got.shape != wanted.shape:
            raise Mismatch(f"{path} has the shape {list(got.shape)}, not {list(wanted.shape)}")
        width = wanted.shape[-1] if wanted.shape[-1] > 8 else wanted.numel()  # A few scores are no direction.
        rows = (x.double().reshape(-1, width) for x in (got, wanted))
        means.append(torch.cosine_similarity(*rows).mean().nan_to_num(0).item())
    return min(means)


def _difference(
    path: str, got: Any, wanted: Any, tolerance: float | None, strides: bool
) -> tuple[float, str]:
    if isinstance(got, (float, complex)) and type(got) is type(wanted):  # Most come from float32 tensors.
        got, wanted = torch.tensor(got), torch.tensor(wanted)
    if not (isinstance(got, Tensor) and isinstance(wanted, (Tensor, Exact))):
        same = type(got) is type(wanted) and got == wanted
        return (0.0, "") if same else (math.inf, f"{path} is {got!r:.40}, not {wanted!r:.40}")
    is_exact = isinstance(wanted, Exact)
    wanted, dtype, error = wanted if isinstance(wanted, Exact) else Exact(wanted, wanted.dtype)
    given, got, wanted = got.dtype, _dense(got), _dense(wanted)
    if (given, got.shape) != (dtype, wanted.shape):
        return math.inf, f"{path} is {given} {list(got.shape)}, not {dtype} {list(wanted.shape)}"
    steps = zip(got.shape, got.stride(), wanted.stride(), strict=True)
    if strides and any(size > 1 and one != other for size, one, other in steps):
        return math.inf, f"{path} has the strides {got.stride()}, not {wanted.stride()}"

    wrong = (got != wanted.to(got.dtype)) & ~(got.isnan() & wanted.isnan())
    if not wrong.any():
        return 0.0, ""
    wide = torch.complex128 if dtype.is_complex else torch.float64
    errors = (got.to(wide) - wanted.to(wide)).abs().masked_fill_(~wrong, 0)
    if not errors.isfinite().all():
        return math.inf, f"{path} has NaN or infinity in other places"
    magnitudes = wanted.to(wide).abs()
    if is_float := dtype.is_floating_point or dtype.is_complex:
        info = torch.finfo(dtype)
        magnitudes.masked_fill_(~(magnitudes < info.max / 2), 0)  # A mask's value must not hide the others.
    size = (errors.max() / magnitudes.max()).item()

    if is_float and not is_exact:
        if path == GRADIENT:
            # A rounding that flips one ReLU or one maximum moves a few elements far, so the whole is judged.
            size = (errors.norm() / magnitudes.norm()).item()
            return size, "" if size <= _epsilon(dtype) ** 0.2 else f"{path} differs by {size:.2g} of its norm"
        is_close = size <= (tolerance or _epsilon(dtype) ** 0.5) or errors.max() <= info.tiny
        return size, "" if is_close else f"{path} differs by {size:.2g} of its largest value"
    if error is not None:
        rounding = wanted.abs().add_(error).clamp_(min=info.tiny).mul_(info.eps / 2)
        if not (wrong := wrong & ~((errors <= rounding.add_(error)) & (error > 0))).any():
            return size, ""
    first = tuple(map(int, torch.unravel_index(wrong.flatten().byte().argmax(), got.shape)))
    return size, (
        f"{int(wrong.sum())} of {got.numel()} elements of {path} differ; "
        f"at {list(first)}: {got[first].item()!r}, not {wanted[first].item()!r}"
    )


def _epsilon(dtype: torch.dtype) -> float:
    coarsest = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else dtype
    return max(torch.finfo(dtype).eps, torch.finfo(coarsest).eps)
