"""The padding family: each output element is a copy of one input element."""

from abc import abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from dnnl_ops.problem.arguments import integers, require
from dnnl_ops.problem.geometry import Geometry, suggests_channels_last
from dnnl_ops.problem.op import Args, Aten, Autocast, Op, Operands, Request, Signature, Size


class Side(NamedTuple):
    input: int
    before: int  # negative where it crops
    after: int

    @property
    def output(self) -> int:
        return self.before + self.input + self.after


class Run(NamedTuple):
    """The outputs from `begin` up to `end` show the inputs `first`, `first + step`, and so on."""

    begin: int
    end: int
    first: int
    step: int


@dataclass(frozen=True)
class PadGeometry(Geometry):
    op: "Pad"
    sides: tuple[Side, ...]


class Pad(Op):
    family = "padding"
    mode: ClassVar[str]
    keeps_channels_last: ClassVar[bool] = True

    @abstractmethod
    def check_side(self, side: Side) -> None: ...

    @abstractmethod
    def borders(self, side: Side, begin: int, end: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """`first` and `step` for the outputs before `begin`, and for those from `end` on."""

    def runs(self, side: Side) -> tuple[Run, Run, Run]:
        """The padding before, what is kept of the input, and the padding after."""
        begin, end = (min(max(o, 0), side.output) for o in (side.before, side.before + side.input))
        before, after = self.borders(side, begin, end)
        return Run(0, begin, *before), Run(begin, end, begin - side.before, 1), Run(end, side.output, *after)

    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> PadGeometry:
        rank, shape, strides = self.rank, tuple(input.shape), tuple(input.stride())
        batched = len(shape) == rank + 2
        require(batched or len(shape) == rank + 1, f"the input must have {rank + 1} or {rank + 2} dimensions")
        pads = integers(
            "padding", [args[0]] * 2 * rank if isinstance(args[0], Integral) else args[0], 2 * rank
        )
        sides = tuple(map(Side, shape[-rank:], pads[-2::-2], pads[::-2]))
        for side in sides:
            self.check_side(side)
        require(all(size > 0 for size in shape[-rank - 1 :]), "the input has an empty side, or no channels")
        kept = self.keeps_channels_last and batched and suggests_channels_last(shape, strides)
        answered = kept and rank > 1
        output_shape = shape[:-rank] + tuple(side.output for side in sides)
        return PadGeometry(self, (pads,), shape, strides, output_shape, answered, answered, answered, sides)

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return getattr(torch.ops.aten, self.name).default(input, *args)

    def stock_backward(
        self, geometry: Any, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Tensor:
        return getattr(torch.ops.aten, self.aten.backward).default(grad, input, *geometry.args)

    @property
    def aten(self) -> Aten:
        return Aten(self.name, f"{self.name}_backward")

    @classmethod
    def of(cls, rank: int) -> "Pad":
        return _BY_MODE[cls.mode][2 * rank]

    def signature(self) -> Signature:
        def pad(input: Tensor, padding: Size, *, out: Tensor | None = None) -> Request:
            return self, input, (), (padding,), False

        return pad


class ReflectionPad(Pad):
    mode, stem, function, schema = "reflect", "reflection_pad", "ReflectionPadFunction", "SymInt[] padding"

    def check_side(self, side: Side) -> None:
        within = side.before < side.input and side.after < side.input
        require(within, "padding must be less than the side that it reflects")
        require(side.output >= 0, "padding crops more than the whole side")

    def borders(self, side: Side, begin: int, end: int) -> tuple[tuple[int, int], tuple[int, int]]:
        return (side.before, -1), (2 * (side.input - 1) + side.before - end, -1)


class ReplicationPad(Pad):
    mode, stem, function = "replicate", "replication_pad", "ReplicationPadFunction"
    schema = "SymInt[] padding"

    def check_side(self, side: Side) -> None:
        require(side.output > 0, "padding crops the whole side")

    def borders(self, side: Side, begin: int, end: int) -> tuple[tuple[int, int], tuple[int, int]]:
        return (0, 0), (side.input - 1, 0)


class CircularPad(Pad):
    """Aten has no kernel for it, but copies slices. Those crop first, and wrap what is left."""

    mode, stem, function, keeps_channels_last = "circular", "circular_pad", "CircularPadFunction", False

    def check_side(self, side: Side) -> None:
        kept = side.input + min(side.before, 0) + min(side.after, 0)
        require(max(side.before, side.after, 1) <= kept, "padding must not wrap around more than once")

    def borders(self, side: Side, begin: int, end: int) -> tuple[tuple[int, int], tuple[int, int]]:
        return (end - side.before - begin, 1), (begin - side.before, 1)

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return torch.ops.aten.pad.default(input, *args, self.mode)

    def stock_backward(
        self, geometry: Any, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Tensor:
        total = grad.to(torch.promote_types(grad.dtype, torch.float32))
        for dim, side in enumerate(geometry.sides, -self.rank):
            parts = [
                torch.constant_pad_nd(
                    total.narrow(dim, begin, end - begin),
                    [0, 0] * (-dim - 1) + [first, side.input - first - (end - begin)],
                )
                for begin, end, first, _ in self.runs(side)
            ]
            total = parts[0] + parts[1] + parts[2]
        return total.to(grad.dtype).contiguous()

    def saved(self, geometry: Any, input: Tensor, operands: Operands) -> tuple[Tensor | None, ...]:
        return (None,)

    @property
    def aten(self) -> Aten:
        return Aten()


OPS: tuple[Pad, ...] = (
    *(ReflectionPad(rank, Autocast.FLOAT32 if rank < 3 else Autocast.NOTHING) for rank in (1, 2, 3)),
    *(ReplicationPad(rank, Autocast.FLOAT32) for rank in (1, 2, 3)),
    *(CircularPad(rank) for rank in (1, 2, 3)),
)
_BY_MODE = {mode: {2 * op.rank: op for op in OPS if op.mode == mode} for mode in {op.mode for op in OPS}}


def _pad(input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Request | None:
    if type(mode) is not str or mode not in _BY_MODE or not isinstance(pad, (tuple, list)):
        return None
    op = _BY_MODE[mode].get(len(pad))
    if op and (value is None or (isinstance(value, (int, float)) and value == 0)):
        return op, input, (), (pad,), False
    return None


SIGNATURES: dict[str, Signature] = {"pad": _pad}
