"""The ways in: eager calls, their autograd Functions, out=, kernels in the dispatcher, and the patch."""
