"""grid_sample reads its input at the places that a grid names, and affine_grid makes such a grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function_variadic

from dnnl_ops.problem.arguments import integer, integers, require
from dnnl_ops.problem.geometry import Geometry, Sizes, dense_strides
from dnnl_ops.problem.interpolation import spatial_rank
from dnnl_ops.problem.op import Args, Aten, Autocast, Defaulted, Op, Operands, Request

# aten's numbers, which resampling.h has too.
MODES = {"bilinear": 0, "nearest": 1, "bicubic": 2}
PADDINGS = {"zeros": 0, "border": 1, "reflection": 2}
# To the letter, since programs filter warnings by their text.
_DEFAULT_HAS_CHANGED = (
    "Default grid_sample and affine_grid behavior has changed to align_corners=False since 1.3.0. "
    "Please specify align_corners=True if the old behavior is desired. "
    "See the documentation of grid_sample for details."
)
_SAMPLING_GRADIENTS = {
    2: torch.ops.aten.grid_sampler_2d_backward.default,
    3: torch.ops.aten.grid_sampler_3d_backward.default,
}


@dataclass(frozen=True)
class GridSampleGeometry(Geometry):
    op: "GridSample"
    grid_strides: Sizes

    @property
    def span(self) -> int:
        """How far a channel's last element is from its first."""
        return sum((size - 1) * step for size, step in zip(self.shape[2:], self.strides[2:], strict=True))


class GridSample(Op):
    family, stem, function, operands = "resampling", "grid_sample", "GridSampleFunction", ("grid",)
    schema = "Tensor grid, int interpolation_mode, int padding_mode, bool align_corners"

    def check(self, input: Tensor, operands: Any, args: Args, indexed: bool) -> GridSampleGeometry:
        rank, shape, (grid,) = self.rank, tuple(input.shape), operands
        require(grid is not None, "the grid must be a tensor")
        require(
            len(shape) == grid.dim() == rank + 2, f"the input and the grid must have {rank + 2} dimensions"
        )
        require(grid.shape[0] == shape[0], "the input and the grid must have the same batch size")
        require(grid.shape[-1] == rank, f"the grid must hold {rank} coordinates for each place")
        require(grid.dtype is input.dtype, "the input and the grid must have the same dtype")
        require(all(size > 0 for size in shape[2:]), "the input has an empty side")
        mode, padding = integer("the mode", args[0]), integer("the padding mode", args[1])
        require(mode in MODES.values() and padding in PADDINGS.values(), "there is no such mode")
        require(rank == 2 or mode != MODES["bicubic"], "bicubic sampling takes only images")
        output_shape = *shape[:2], *grid.shape[1:-1]
        return GridSampleGeometry(
            self, args, shape, tuple(input.stride()), output_shape, False, False, False, tuple(grid.stride())
        )

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return getattr(torch.ops.aten, self.aten.forward).default(input, *operands, *args)

    def stock_backward(
        self, geometry: Geometry, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Any:
        return self.stock_gradients(geometry, grad, input, operands, (True, False))[0]

    def stock_gradients(
        self, geometry: Geometry, grad: Tensor, input: Any, operands: Any, wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        kernel = _SAMPLING_GRADIENTS[self.rank]
        if input.itemsize > 2:
            first, second = kernel(grad, input, *operands, *geometry.args, wanted)
        else:  # Stock would keep coordinates and offsets in 16 bits too.
            wide = kernel(grad.float(), input.float(), operands[0].float(), *geometry.args, wanted)
            first, second = (None if each is None else each.to(input.dtype) for each in wide)
        return first if wanted[0] else None, second if wanted[1] else None

    def operand_gradient(self, geometry: Geometry, name: str) -> tuple[Sizes, Sizes]:
        shape = geometry.batch, *geometry.output_shape[2:], self.rank
        return shape, dense_strides(shape, self.rank, False)

    def as_stock_saves(self, geometry: Geometry, saved: Operands) -> Operands:
        return saved[1], saved[0], saved[2]  # The grid comes first.

    from_stock_saves = as_stock_saves

    @property
    def aten(self) -> Aten:
        return Aten(f"grid_sampler_{self.rank}d", gradients=f"grid_sampler_{self.rank}d_backward")

    def from_aten(self, args: Args) -> tuple[Operands, Args]:
        return args[:1], args[1:]


class AffineGrid(Op):
    """One op for images and volumes, as in aten. Its input is theta."""

    family, function = "resampling", "AffineGridFunction"

    @property
    def name(self) -> str:
        return "affine_grid"

    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Geometry:
        shape, (size, align_corners) = tuple(input.shape), args
        require(shape[1:] in ((2, 3), (3, 4)), "theta must be a batch of 2x3 or 3x4 matrices")
        batch, _, *sides = size = integers("size", size, shape[1] + 2)
        require(batch == shape[0], "theta and size must have the same batch size")
        require(min(size) > 0, "the grid is empty")
        require(not align_corners or min(sides) > 1, "a side of one element has no corners to align")
        output_shape = batch, *sides, shape[1]
        return Geometry(self, (size, align_corners), shape, input.stride(), output_shape, False, False, False)

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return torch.ops.aten.affine_grid_generator.default(input, *args)

    def stock_backward(
        self, geometry: Geometry, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Tensor:
        return torch.ops.aten.affine_grid_generator_backward.default(grad, *geometry.args)

    def saved(self, geometry: Geometry, input: Tensor, operands: Operands) -> tuple[None]:
        return (None,)

    @property
    def aten(self) -> Aten:
        return Aten("affine_grid_generator")


_SAMPLERS = {rank: GridSample(rank, Autocast.FLOAT32) for rank in (2, 3)}
_AFFINE_GRID = AffineGrid(2)
OPS = (*_SAMPLERS.values(), _AFFINE_GRID)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Request | None:
    if (op := _SAMPLERS.get(spatial_rank(input))) and mode in MODES and padding_mode in PADDINGS:
        if type(align_corners) is bool:
            return op, input, (grid,), (MODES[mode], PADDINGS[padding_mode], align_corners), False
        if align_corners is None and not has_torch_function_variadic(input, grid):
            raise Defaulted(_DEFAULT_HAS_CHANGED, input, grid, mode, padding_mode, False)
    return None


def affine_grid(theta: Tensor, size: Any, align_corners: bool | None = None) -> Request | None:
    if type(align_corners) is bool:
        return (
            _AFFINE_GRID,
            theta,
            (),
            (tuple(size) if type(size) is torch.Size else size, align_corners),
            False,
        )
    if align_corners is None and not has_torch_function_variadic(theta):
        raise Defaulted(_DEFAULT_HAS_CHANGED, theta, size, False)
    return None
