"""Where the pickles of release 0.1 look for an optimised module's `forward`."""

from dnnl_ops.inference.forward import FastForward

__all__ = ["FastForward"]
