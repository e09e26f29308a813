"""The Python side of kernels/layers/layers.h."""

import ctypes
from array import array
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from dnnl_ops.native import steps, threads
from dnnl_ops.native.convolution import Axis

FORWARD, BACKWARD = "dnnl_ops_layer_forward", "dnnl_ops_layer_backward"  # source, target, weight, bias
WEIGHT_GRADIENT = "dnnl_ops_layer_weight_gradient"  # input, the output's gradient, target
BIAS_GRADIENT = "dnnl_ops_bias_gradient"  # source, target
NORM = "dnnl_ops_channel_norm"  # source, target, weight, bias, running mean, running variance
# The output's gradient, the input's, input, weight, and the parameters' gradients.
NORM_BACKWARD, PRELU_BACKWARD = "dnnl_ops_channel_norm_backward", "dnnl_ops_prelu_backward"
NEEDS_AVX2 = "the kernels of layers need AVX2 or AVX-512"


class Layer(NamedTuple):
    channels_last: bool
    batch: int
    groups: int
    inputs: int  # in one group
    outputs: int
    axes: tuple[Axis, ...]
    weight_steps: tuple[int, int, int]  # from one output, input and tap to the next


class Channels(NamedTuple):
    channels_last: bool
    batch: int
    channels: int
    pixels: int
    each_image: bool = False


class Norm(NamedTuple):
    sets: Channels
    momentum: float
    epsilon: float


def bind(entry: str, problem: tuple[object, ...]) -> Callable[..., int]:
    """A function of the operands that runs the step, and gives its status. Or Declined."""
    step, fields = steps.kernels()[entry], array("q", steps.words(problem))
    step.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]

    def run(*operands: Tensor | None) -> int:
        addresses = array("Q", [0 if tensor is None else tensor.data_ptr() for tensor in operands])
        return int(step(fields.buffer_info()[0], addresses.buffer_info()[0], threads()))

    return run
