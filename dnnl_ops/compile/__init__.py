"""Whole graphs: the "dnnl" compile backend, compiling on dpcpp, and `optimize`."""
