"""A finished plan: steps that the native loop walks with the GIL released."""

import ctypes
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference import native
from dnnl_ops.inference.builder import Builder
from dnnl_ops.inference.memory import lay_out, shared_arena
from dnnl_ops.inference.values import ARENA, Value
from dnnl_ops.native import Declined, threads
from dnnl_ops.native.steps import executor
from dnnl_ops.problem.geometry import Sizes, same_layout
from dnnl_ops.routing import report
from dnnl_ops.torch_private.shortcuts import empty_on_cpu


class Plan:
    def __init__(
        self, builder: Builder, inputs: int, results: Sequence[Any], strides: Sequence[Sizes]
    ) -> None:
        """`inputs` counts the tensors that it reads. Of the results, each tensor gets its `strides`."""
        self.is_checked = False
        self._outputs: list[tuple[Sizes, Sizes] | tuple[Any, None]] = []
        place = ARENA + inputs
        for result, wanted in zip(results, strides, strict=True):
            if isinstance(result, Value):
                place += 1
                _deliver(builder, result, wanted, place)
                self._outputs.append((result.shape, wanted))
            else:
                self._outputs.append((result, None))
        self._arena, self._weights = shared_arena(), builder.weights
        self.arena_bytes = lay_out(buffer for buffer in builder.buffers if buffer.place == ARENA)

        steps = builder.steps
        self._steps = b"".join(
            array(
                "q",
                (
                    step.entry,
                    3,
                    len(step.problem) // 8,
                    *_find(step.source),
                    *_find(step.target),
                    *_find(step.extra),
                ),
            ).tobytes()
            + step.problem
            for step in steps
        )
        self._layers, self._labels = [step.layer for step in steps], builder.labels
        self._run = executor(builder.weights.library)

    def run(self, addresses: list[int]) -> list[Any]:
        """The outputs, in fresh memory, for inputs at these addresses."""
        arena = self._arena.reserve(self.arena_bytes)
        table, outputs = array("Q", (0, arena.data_ptr(), *addresses)), []
        for shape, strides in self._outputs:
            output: Tensor | Any = shape
            if strides is not None:
                output = empty_on_cpu(shape, strides, torch.float32)
                table.append(output.data_ptr())
            outputs.append(output)
        count = len(self._layers)
        seconds = (ctypes.c_double * count)() if report.open_reports else None
        status = self._run(self._steps, count, table.buffer_info()[0], threads(), seconds)
        if status == native.NOT_FINITE:
            raise Declined("a tensor holds NaN or infinity, which a plan would spread to its neighbours")
        if status:
            raise RuntimeError("a plan could not allocate its scratch memory")
        if seconds is not None:
            self._report(seconds)
        return outputs

    def _report(self, seconds: Any) -> None:
        totals: dict[int, float] = {}
        for layer, time in zip(self._layers, seconds, strict=True):
            totals[layer] = totals.get(layer, 0.0) + time
        for layer, time in totals.items():
            name, shape = self._labels[layer]
            report.add((name, "forward", shape, torch.float32, "plan", ""), time)


def _deliver(builder: Builder, value: Value, strides: Sizes, place: int) -> None:
    """Have the steps write a result straight to its tensor if they can, and otherwise copy it there."""
    buffer = value.buffer
    is_whole = buffer.place == ARENA and buffer.elements == value.elements and not value.offset
    if not (is_whole and same_layout(value.shape, value.strides, strides)):
        builder.labels.append(("output", value.shape))
        buffer = builder.copy(value, builder.temporary(value.shape, ())._replace(strides=strides)).buffer
    buffer.place = place


def _find(value: Value) -> tuple[int, int]:
    return value.buffer.place, value.buffer.start + value.offset * 4
