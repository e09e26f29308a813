"""The table of ops, which the entrances, the patch and the compile backend read.

A family is a module with its `OPS`, and the `SIGNATURES` of the torch.nn.functional names that reach them.
"""

from dnnl_ops.problem import filters, padding, pooling, resampling
from dnnl_ops.problem.op import Family, Op, Signature

_MODULES = (
    pooling,
    padding,
    filters,
    resampling,
)

OPS: dict[str, Op] = {op.name: op for module in _MODULES for op in module.OPS}
FAMILIES: dict[Family, dict[str, Signature]] = {
    module.OPS[0].family: module.SIGNATURES for module in _MODULES
}
