"""A finished plan: steps that the native loop walks with the GIL released, once their sizes are filled in."""

import ctypes
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dnnl_ops.inference.runtime.arena import LINE, lay_out, shared_arena
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.values import ABSOLUTE, ARENA, Value
from dnnl_ops.inference.sizes import Polynomial, Shape, Size
from dnnl_ops.native import Declined, steps, threads
from dnnl_ops.routing import report
from dnnl_ops.torch_private.aten import SCOPE
from dnnl_ops.torch_private.shortcuts import empty_on_cpu

_REASONS = {
    steps.Status.NOT_FINITE: "a tensor holds NaN or infinity, which a plan would spread to its neighbours",
    steps.Status.OUT_OF_RANGE: "an index or a divisor is out of range",
}


class Binding(NamedTuple):
    """A plan for one shape."""

    words: np.ndarray
    address: int
    arena_bytes: int
    outputs: list[tuple[Shape, Shape, torch.dtype]]
    sizes: dict[Size, int]
    kept: Any


class Plan:
    def __init__(self, builder: Builder, variables: Sequence[str], outputs: Sequence[Value]) -> None:
        """`variables` names the numbers that `bind` takes."""
        self._kept, self._arena, self._execute = builder.kept, shared_arena(), steps.executor(steps.kernels())
        self._outputs = [(value.shape, value.strides, value.dtype) for value in outputs]
        buffers = sorted(
            (x for x in builder.buffers if x.place == ARENA and x.first >= 0), key=lambda x: x.first
        )
        numbers = {buffer: number for number, buffer in enumerate(buffers)}
        words: list[Size] = []
        in_arena: list[tuple[int, int]] = []
        self._layers: list[tuple[str, Shape, torch.dtype, str, Any, slice]] = []
        for entry, problem, operands, node, kernel in builder.steps:
            words += entry, len(operands), len(problem)
            for value in operands:
                if value is None:
                    words += ABSOLUTE, 0
                    continue
                words += value.buffer.place, value.offset * value.dtype.itemsize + value.buffer.address
                if value.buffer.place == ARENA:
                    in_arena.append((len(words) - 1, numbers[value.buffer]))
            shape, where = (*node.inputs, node)[0].shape, slice(len(words), len(words) + len(problem))
            self._layers.append((node.label or node.op, shape, node.dtype, node.backend, kernel, where))
            words += problem
        self._notes = {id(step.node): step.node["note"] for step in builder.steps}
        self._nodes = [id(step.node) for step in builder.steps]

        self._buffer_sizes = list(dict.fromkeys(buffer.bytes for buffer in buffers))
        kinds = [self._buffer_sizes.index(buffer.bytes) for buffer in buffers]
        self._lay_out = lru_cache(32)(partial(_lay_out, kinds, [(x.first, x.last) for x in buffers]))
        self._in_arena = np.array(in_arena, np.intp).reshape(-1, 2).T.copy()

        shapes = [layer[1] for layer in self._layers] + [x.shape + x.strides for x in outputs]
        every = (*words, *self._buffer_sizes, *(size for shape in shapes for size in shape))
        self._sizes = {size: at for at, size in enumerate({x: None for x in every if type(x) is Polynomial})}
        varying = [(at, self._sizes[word]) for at, word in enumerate(words) if type(word) is Polynomial]
        self._varying = np.array(varying, np.intp).reshape(-1, 2).T.copy()
        self._words = np.array([0 if type(word) is Polynomial else word for word in words], np.int64)
        self._evaluate = _compile(builder, variables, list(self._sizes))

    def bind(self, *variables: int) -> Binding:
        numbers, kept = self._evaluate(*variables)
        sizes: dict[Any, int] = dict(zip(self._sizes, numbers, strict=True))
        starts, total = self._lay_out(*[_rounded(sizes.get(x, x), x in sizes) for x in self._buffer_sizes])  # type: ignore[arg-type]
        words = self._words.copy()
        words[self._varying[0]] = np.array(numbers, np.int64)[self._varying[1]]
        words[self._in_arena[0]] += starts[self._in_arena[1]]
        concrete = {
            x: tuple([sizes.get(size, size) for size in x]) for output in self._outputs for x in output[:2]
        }
        outputs = [(concrete[shape], concrete[strides], dtype) for shape, strides, dtype in self._outputs]
        return Binding(words, words.ctypes.data, total, outputs, sizes, kept)

    def run(self, binding: Binding, addresses: list[int]) -> list[Tensor]:
        """The outputs, in fresh memory, for inputs at these addresses."""
        arena = self._arena.reserve(binding.arena_bytes)
        outputs = [empty_on_cpu(*output) for output in binding.outputs]
        table = array("Q", [0, arena.data_ptr(), *addresses, *map(Tensor.data_ptr, outputs)])
        count = len(self._layers)
        seconds = (ctypes.c_double * count)() if report.open_reports else None
        if status := self._execute(binding.address, count, table.buffer_info()[0], threads(), seconds):
            if status in _REASONS:
                raise Declined(_REASONS[steps.Status(status)])
            raise RuntimeError(f"a step ended with {steps.Status(status).name}")
        if seconds is not None:
            totals = dict.fromkeys(self._nodes, 0.0)
            for node, time in zip(self._nodes, seconds, strict=True):
                totals[node] += time
            for call, time in zip(self.describe(binding), totals.values(), strict=True):
                report.add(call, time)
        return outputs

    def describe(self, binding: Binding) -> Iterator[report.Call]:
        """A row for each layer, with the kernel of its last step."""
        layers = dict(zip(self._nodes, self._layers, strict=True))
        for node, (name, shape, dtype, backend, kernel, where) in layers.items():
            kernel = kernel if isinstance(kernel, str) else kernel(binding.words[where].tolist())
            note = self._notes[node]
            sizes: Any = tuple(binding.sizes.get(size, size) for size in shape)
            yield name, "forward", sizes, dtype, "plan", f"{backend}: {kernel}" + f", as {note}" * bool(note)


def _rounded(size: int, varies: bool) -> int:
    """Sizes that vary go up by as much as an eighth, so that many shapes share a layout."""
    unit = max(LINE, 1 << size.bit_length() >> 4) if varies else LINE
    return -(-size // unit) * unit


def _lay_out(kinds: list[int], lifetimes: list[tuple[int, int]], *sizes: int) -> tuple[np.ndarray, int]:
    starts, total = lay_out([sizes[kind] for kind in kinds], lifetimes)
    return np.array(starts, np.int64), total


def _compile(builder: Builder, variables: Sequence[str], sizes: list[Polynomial]) -> Any:
    """A function from the variables to the sizes, and to what the deferred calls returned."""
    scope: dict[str, Any] = {**SCOPE, "Declined": Declined}
    lines = [f"def evaluate({', '.join(variables)}):"]
    for condition in builder.conditions:
        lines.append(
            f"    if not {condition}: raise Declined('a tensor is empty, or the shapes do not match')"
        )
    for number, (function, arguments) in enumerate(builder.deferred):
        scope[f"function{number}"] = function
        lines.append(f"    later{number} = function{number}(*{arguments})")
    lines.append(
        f"    return {sizes}, [{', '.join(f'later{number}' for number in range(len(builder.deferred)))}]"
    )
    exec("\n".join(lines), scope)
    return scope.pop("evaluate")
