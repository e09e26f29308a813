"""Workload files: JSON lists of calls, as docs/benchmark.md describes them."""

import math
import unicodedata
from pathlib import Path
from typing import Any

from dnnl_ops.bench import BenchError, json_file, operands
from dnnl_ops.bench.workloads import FAMILY_OF, QUANTIZED, Workload
from dnnl_ops.measure.text import first_line, quoted

BUILT_IN = Path(__file__).with_name("workloads.json")
MOST_MEBIBYTES = 1
# Past these, torch cannot even describe a tensor.
MOST_ELEMENTS, MOST_AXES = 2**56, 64

FIELDS = ("name", "op", "shape", "kwargs")
PAD_MODES = ("reflect", "replicate", "circular")


def load(path: Path = BUILT_IN) -> list[Workload]:
    """Read a workload file, allocating no input. Errors name the file and the entry."""
    entries = json_file.read(path, "workload", MOST_MEBIBYTES)
    if not isinstance(entries, list) or not entries:
        raise BenchError(f"{path}: expected a JSON list with at least one workload")
    workloads: dict[str, Workload] = {}
    for number, entry in enumerate(entries, 1):
        try:
            workload = _parse(entry)
            if workload.name in workloads:
                raise ValueError("an earlier entry has the same name")
        except ValueError as error:
            name = f" ({quoted(entry['name'])})" if isinstance(entry, dict) and "name" in entry else ""
            raise BenchError(f"{path}: entry {number}{name}: {error}") from None
        workloads[workload.name] = workload
    return list(workloads.values())


def _parse(entry: Any) -> Workload:
    _require_keys("a workload", entry, FIELDS, optional="dtype")
    name, op, shape, kwargs = (entry[key] for key in FIELDS)
    if not isinstance(name, str) or not name.strip():
        raise ValueError('"name" must be a non-empty string')
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise ValueError('"name" must not hold control characters')
    if not isinstance(op, str) or op not in FAMILY_OF:
        raise ValueError(f"unknown op {quoted(op)}; choose from {', '.join(FAMILY_OF)}")
    _require_shape("the input", shape)
    if not isinstance(kwargs, dict):
        raise ValueError(f'"kwargs" must be an object, not {quoted(kwargs)}')
    if op == "pad" and kwargs.get("mode") not in PAD_MODES:
        raise ValueError(f'pad needs a "mode" of {", ".join(PAD_MODES)}, not {quoted(kwargs.get("mode"))}')
    for key, value in kwargs.items():
        _require_argument(op, key, value)
    if "dtype" in entry and (entry["dtype"] not in QUANTIZED or not op.startswith("max_pool")):
        raise ValueError(
            f'"dtype" is for max pooling in {" or ".join(QUANTIZED)}, not for {op} in '
            f"{quoted(entry['dtype'])}; --dtype chooses among the float types"
        )

    workload = Workload(name, op, tuple(shape), kwargs, entry.get("dtype"))
    try:
        output_shape = workload.output_shape
    except Exception as error:  # torch's shape functions raise many types
        raise ValueError(
            f"torch refuses {op} with {quoted(kwargs)} on shape {shape}: {first_line(error)}"
        ) from None
    if 0 in output_shape:
        raise ValueError("its output is empty, so there is nothing to time")
    return workload


def _require_keys(what: str, entry: object, keys: tuple[str, ...], optional: str) -> None:
    if not isinstance(entry, dict):
        raise ValueError(f"expected an object with the keys {', '.join(keys)} for {what}")
    problems = [f"missing key {key!r}" for key in keys if key not in entry]
    problems += [f"unknown key {quoted(key)}" for key in entry if key not in (*keys, optional)]
    if problems:
        raise ValueError(f"{'; '.join(problems[:8])} in {what}")


def _require_shape(what: str, shape: object) -> None:
    if not isinstance(shape, list) or not shape or not all(type(n) is int and n > 0 for n in shape):
        raise ValueError(f'"shape" of {what} must be a list of positive integers, not {quoted(shape)}')
    if len(shape) > MOST_AXES or math.prod(shape) > MOST_ELEMENTS:
        raise ValueError(f"{what} of shape {quoted(shape)} is too large for any machine's memory")


def _require_argument(op: str, key: str, value: Any) -> None:
    """Torch would take some wrong types silently, such as "false" for true. It checks the rest."""
    if key in operands.NAMED_VALUES and value is not None:
        _require_keys(repr(key), value, ("shape",), optional="values")
        _require_shape(repr(key), value["shape"])
        operands.require_values(key, value)
        return
    if key in ("mode", "padding_mode") or (key == "padding" and op.startswith("conv") and type(value) is str):
        return
    kinds, words = ((int, float), "numbers") if key == "scale_factor" else ((int,), "integers, true, false")
    items = value if isinstance(value, list) else [value]
    if not all(item is None or isinstance(item, kinds) for item in items):
        raise ValueError(f"{quoted(key)} takes {words} or null, not {quoted(value)}")
