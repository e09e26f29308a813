"""What a call returned, as a flat list of values, and whether two such answers agree."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Answer = dict[str, Any]
GRADIENT = "the gradient"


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
    return {path: _dense(part) if isinstance(part, Tensor) else part for path, part in parts(value, name)}


def _dense(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.is_nested:
        return torch.cat([member.flatten() for member in tensor.unbind()])
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return tensor.as_subclass(Tensor).clone(memory_format=torch.contiguous_format)


def difference(actual: Answer, expected: Answer) -> tuple[float, str]:
    """The largest relative difference of any part, and why that is more than rounding, if it is."""
    if unmatched := actual.keys() ^ expected.keys():
        return math.inf, f"only one of them has {min(unmatched)}"
    found = [_difference(path, actual[path], wanted) for path, wanted in expected.items()]
    return max((size for size, _ in found), default=0.0), next((why for _, why in found if why), "")


def _difference(path: str, got: Any, wanted: Any) -> tuple[float, str]:
    if isinstance(got, (float, complex)) and type(got) is type(wanted):  # Most come from float32 tensors.
        got, wanted = torch.tensor(got), torch.tensor(wanted)
    if not (isinstance(got, Tensor) and isinstance(wanted, Tensor)):
        same = type(got) is type(wanted) and got == wanted
        return (0.0, "") if same else (math.inf, f"{path} is {got!r:.40}, not {wanted!r:.40}")
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return math.inf, f"{path} is {got.dtype} {list(got.shape)}, not {wanted.dtype} {list(wanted.shape)}"
    unequal = (got != wanted) & ~(got.isnan() & wanted.isnan())
    if not unequal.any():
        return 0.0, ""
    dtype = wanted.dtype
    wide = torch.complex128 if dtype.is_complex else torch.float64
    errors = (got[unequal].to(wide) - wanted[unequal].to(wide)).abs()
    if not errors.isfinite().all():
        return math.inf, f"{path} has NaN or infinity in other places"
    magnitudes = wanted.abs().nan_to_num_(0, 0) if dtype.is_floating_point else wanted.to(wide).abs()
    size = (errors.max() / magnitudes.max()).item()
    if not (dtype.is_floating_point or dtype.is_complex):
        return size, f"{len(errors)} of {got.numel()} elements of {path} differ"
    if path == GRADIENT:
        # A rounding that flips one ReLU or one maximum moves a few elements far, so the whole is judged.
        size = (errors.norm() / magnitudes.norm(dtype=torch.float64)).item()
        return size, "" if size <= _epsilon(dtype) ** 0.2 else f"{path} differs by {size:.2g} of its norm"
    return size, "" if size <= _epsilon(
        dtype
    ) ** 0.5 else f"{path} differs by {size:.2g} of its largest value"


def _epsilon(dtype: torch.dtype) -> float:
    coarsest = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else dtype
    return max(torch.finfo(dtype).eps, torch.finfo(coarsest).eps)
