"""Reads ATen calls into the IR. Importing a module of this package fills in its part of the table."""

from dnnl_ops.inference.ops import (  # noqa: F401
    attention,
    elementwise,
    joining,
    norms,
    products,
    resizing,
    views,
)
