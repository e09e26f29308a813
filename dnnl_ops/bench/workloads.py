"""Workloads: a pooling or padding call with its input's shape, and the files that list them."""

import json
import math
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from dnnl_ops.bench import BenchError
from dnnl_ops.problem.ops import OPS

BUILT_IN = Path(__file__).with_name("workloads.json")
MAX_FILE_BYTES = 2**20
# Past this, torch cannot even describe a tensor.
MAX_ELEMENTS = 2**56

POOLS = [name for name in OPS if "pool" in name]
FIELDS = ("name", "op", "shape", "kwargs")


@dataclass(frozen=True)
class Workload:
    """The call `torch.nn.functional.<op>(input, **kwargs)` on an input of `shape`."""

    name: str
    op: str
    shape: tuple[int, ...]
    kwargs: dict[str, Any]

    def __call__(self, input: torch.Tensor) -> Any:
        # Looked up on every call, so that it goes through the patch exactly when that is on.
        return getattr(F, self.op)(input, **self.kwargs)

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.kwargs["pad"]) // 2 if self.op == "pad" else OPS[self.op].rank

    @property
    def family(self) -> str:
        """The op without its rank: `max_pool`, `adaptive_avg_pool`, `pad` and so on."""
        return self.op.removesuffix(f"{self.rank}d")

    @property
    def batched(self) -> bool:
        return len(self.shape) == self.rank + 2

    @property
    def has_channels_last(self) -> bool:
        return self.batched and self.rank > 1 and self.shape[1] > 1

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        result = self(torch.empty(self.shape, device="meta"))
        return tuple((result[0] if isinstance(result, tuple) else result).shape)

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The input's and the output's size along each spatial axis."""
        return list(zip(self.shape[-self.rank :], self.output_shape[-self.rank :], strict=True))

    def per_axis(self, argument: str, default: int | list[int] = 0) -> list[int]:
        """A window argument with one value for each spatial axis."""
        value = self.kwargs.get(argument) or default
        values = [value] if isinstance(value, int) else list(value)
        return values * self.rank if len(values) == 1 else values

    @property
    def kernel(self) -> list[int]:
        return self.per_axis("kernel_size")

    @property
    def stride(self) -> list[int]:
        return self.per_axis("stride", self.kernel)


def load(path: Path = BUILT_IN) -> list[Workload]:
    """Read a workload file, allocating no tensor. Errors name the file and the entry."""
    entries = _read_json(path)
    if not isinstance(entries, list) or not entries:
        raise BenchError(f"{path}: expected a JSON list with at least one workload")
    workloads: dict[str, Workload] = {}
    for number, entry in enumerate(entries, 1):
        try:
            workload = _parse(entry)
            if workload.name in workloads:
                raise ValueError("an earlier entry has the same name")
        except ValueError as error:
            name = f" ({entry['name']!r})" if isinstance(entry, dict) and "name" in entry else ""
            raise BenchError(f"{path}: entry {number}{name}: {error}") from None
        workloads[workload.name] = workload
    return list(workloads.values())


def _read_json(path: Path) -> object:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BenchError(f"{path}: a workload file may hold at most {MAX_FILE_BYTES // 2**20} MiB")
    try:
        return json.loads(data, object_pairs_hook=_without_repeats, parse_float=_number)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise BenchError(f"{path}: the file is empty") from None
        raise BenchError(
            f"{path}: not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}, "
            f"which reads {error.doc[error.pos : error.pos + 30]!r}. "
            "JSON has straight double quotes, no comments, and no comma after the last item."
        ) from None
    except UnicodeDecodeError as error:
        raise BenchError(f"{path}: unknown text encoding; save the file as UTF-8 ({error})") from None
    except (ValueError, RecursionError) as error:
        raise BenchError(f"{path}: not valid JSON: {error}") from None


def _number(text: str) -> float:
    """Some tools save 3 as 3.0."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given {count} times in {dict(pairs)!r}")
    return dict(pairs)


def _parse(entry: object) -> Workload:
    if not isinstance(entry, dict):
        raise ValueError(f"expected an object with the keys {', '.join(FIELDS)}")
    problems = [f"unknown key {key!r}" for key in entry if key not in FIELDS]
    problems += [f"missing key {key!r}" for key in FIELDS if key not in entry]
    if problems:
        raise ValueError("; ".join(problems))
    name, op, shape, kwargs = (entry[key] for key in FIELDS)
    if not isinstance(name, str) or not name.strip():
        raise ValueError('"name" must be a non-empty string')
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise ValueError('"name" must not hold control characters')
    if op not in [*POOLS, "pad"]:
        raise ValueError(f"unknown op {op!r}; choose from {', '.join(POOLS)}, pad")
    if not isinstance(shape, list) or not shape or not all(type(n) is int and n > 0 for n in shape):
        raise ValueError(f'"shape" must be a list of positive integers, not {shape!r}')
    if math.prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"an input of shape {shape} is too large for any machine's memory")
    if not isinstance(kwargs, dict):
        raise ValueError(f'"kwargs" must be an object, not {kwargs!r}')
    if op == "pad" and kwargs.get("mode") != "reflect":
        raise ValueError(f'pad needs "mode": "reflect", not {kwargs.get("mode")!r}')
    for key, value in kwargs.items():
        items = value if isinstance(value, list) else [value]
        if key != "mode" and not all(item is None or isinstance(item, int) for item in items):
            raise ValueError(f"{key!r} takes integers, true, false or null, not {value!r}")

    workload = Workload(name, op, tuple(shape), kwargs)
    try:
        output_shape = workload.output_shape
    except Exception as error:  # torch's shape functions raise many types
        raise ValueError(f"torch refuses {op} with {kwargs} on shape {shape}: {error}") from None
    if 0 in output_shape:
        raise ValueError("its output is empty, so there is nothing to time")
    return workload
