"""The table of ops, which the entrances, the patch and the compile backend read.

A module has its `OPS`, and the `SIGNATURES` of the torch.nn.functional names that reach them.
"""

from collections.abc import Collection

from dnnl_ops.problem import channels, convolution, linear, padding, pooling, resampling
from dnnl_ops.problem.op import Op, Signature

_MODULES = (pooling, padding, convolution, channels, linear, resampling)

OPS: dict[str, Op] = {op.name: op for module in _MODULES for op in module.OPS}
SIGNATURES: dict[str, Signature] = {
    name: signature for module in _MODULES for name, signature in module.SIGNATURES.items()
}
# What each of the patch's families takes.
FAMILIES: dict[str, dict[str, Signature]] = {
    "pooling": pooling.SIGNATURES,
    "padding": padding.SIGNATURES,
    "filters": convolution.FILTERS,
    "convolution": convolution.LAYERS | channels.SIGNATURES | linear.LARGE,
    "resampling": resampling.SIGNATURES,
}


def signature_for(name: str, families: Collection[str]) -> Signature | None:
    """The calls of a function that these families take. Two that share it take them all."""
    found = [FAMILIES[family][name] for family in families if name in FAMILIES[family]]
    return SIGNATURES[name] if len(found) > 1 else next(iter(found), None)
