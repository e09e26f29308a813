"""The resampling family: each output element is read from some place between the input's elements."""

from dnnl_ops.problem import grids, interpolation
from dnnl_ops.problem.op import Op, Signature

OPS: tuple[Op, ...] = (*interpolation.OPS, *grids.OPS)
SIGNATURES: dict[str, Signature] = {
    "interpolate": interpolation.interpolate,
    "grid_sample": grids.grid_sample,
    "affine_grid": grids.affine_grid,
}
