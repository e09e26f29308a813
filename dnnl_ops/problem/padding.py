"""The padding family: each output element is a copy of one input element."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dnnl_ops.problem.arguments import integers, require
from dnnl_ops.problem.geometry import Geometry, suggests_channels_last
from dnnl_ops.problem.op import Args, Aten, Autocast, Op, Operands, Request, Signature, Size


class Side(NamedTuple):
    input: int
    output: int
    before: int  # negative where it crops


@dataclass(frozen=True)
class PadGeometry(Geometry):
    op: "ReflectionPad"
    sides: tuple[Side, ...]


class ReflectionPad(Op):
    family, stem, function, schema = "padding", "reflection_pad", "ReflectionPadFunction", "SymInt[] padding"

    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> PadGeometry:
        rank, shape, strides = self.rank, tuple(input.shape), tuple(input.stride())
        batched = len(shape) == rank + 2
        require(batched or len(shape) == rank + 1, f"the input must have {rank + 1} or {rank + 2} dimensions")
        pads = integers(
            "padding", [args[0]] * 2 * rank if isinstance(args[0], Integral) else args[0], 2 * rank
        )
        sides = []
        for size, before, after in zip(shape[-rank:], pads[-2::-2], pads[::-2], strict=True):
            require(before < size and after < size, "padding must be less than the side that it reflects")
            require(before + size + after >= 0, "padding crops more than the whole side")
            sides.append(Side(size, before + size + after, before))
        require(all(size > 0 for size in shape[-rank - 1 :]), "the input has an empty side, or no channels")
        channels_last = batched and suggests_channels_last(shape, strides)
        kept = channels_last and rank > 1
        output_shape = shape[:-rank] + tuple(side.output for side in sides)
        return PadGeometry(
            self, (pads,), shape, strides, output_shape, channels_last, kept, kept, tuple(sides)
        )

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return getattr(torch.ops.aten, self.name).default(input, *args)

    def stock_backward(
        self, geometry: Geometry, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Tensor:
        return getattr(torch.ops.aten, self.aten.backward).default(grad, input, *geometry.args)

    @property
    def aten(self) -> Aten:
        return Aten(self.name, f"{self.name}_backward")

    @classmethod
    def of(cls, rank: int) -> "ReflectionPad":
        return next(op for op in OPS if type(op) is cls and op.rank == rank)

    def signature(self) -> Signature:
        def reflection_pad(input: Tensor, padding: Size, *, out: Tensor | None = None) -> Request:
            return self, input, (), (padding,), False

        return reflection_pad


OPS = (ReflectionPad(1, Autocast.FLOAT32), ReflectionPad(2, Autocast.FLOAT32), ReflectionPad(3))
_BY_LENGTH = {2 * op.rank: op for op in OPS}


def _pad(input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Request | None:
    reflects = mode == "reflect" and (value is None or (isinstance(value, (int, float)) and value == 0))
    if reflects and isinstance(pad, (tuple, list)) and len(pad) in _BY_LENGTH:
        return _BY_LENGTH[len(pad)], input, (), (pad,), False
    return None


SIGNATURES: dict[str, Signature] = {"pad": _pad}
