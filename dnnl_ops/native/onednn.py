"""The Python side of kernels/onednn/onednn.h, and the primitives that plans use."""

from array import array
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from math import prod

import torch
from torch import Tensor

from dnnl_ops.native import Declined, steps, threads
from dnnl_ops.native.convolution import Axis
from dnnl_ops.native.libdnnl import BIAS, DST, INFERENCE, SCRATCHPAD, SRC, WEIGHTS, Owner

ONEDNN = "dnnl_ops_plan_onednn"
_FUNCTIONS = "memory_create memory_destroy stream_create stream_wait stream_destroy primitive_execute"
_CONVOLUTION, _DECONVOLUTION = 0x1, 0xA  # their direct algorithms


class Call:
    """A primitive, for the present thread count. While it lives, `address` is the problem of its step.

    The step's operands are the arguments that have no constant, and then `scratch_bytes` of scratch memory.
    """

    def __init__(self, owner: Owner, descriptor: c_void_p, arguments: Mapping[int, Tensor | None]) -> None:
        if threads() != torch.get_num_threads():
            raise Declined("oneDNN would wait for threads that were lost in a fork")
        primitive = owner.create("primitive", "primitive_create", descriptor)
        self.scratch_bytes = owner.library.dnnl_memory_desc_get_size(owner.layout_of(descriptor, SCRATCHPAD))
        self.implementation = owner.implementation(descriptor)
        arguments = {**arguments, SCRATCHPAD: None}
        fields = (
            [steps.address(owner.library, f"dnnl_{name}") for name in _FUNCTIONS.split()],
            (owner.engine.value, primitive.value, threads(), len(arguments)),
            [(kind, owner.layout_of(descriptor, kind).value, value) for kind, value in arguments.items()],
        )
        self._kept = owner, arguments, (words := array("q", steps.words(fields)))
        self.address = words.buffer_info()[0]

    def run(self, *operands: Tensor) -> None:
        scratch = torch.empty(self.scratch_bytes, dtype=torch.uint8, device="cpu")
        if status := steps.call(ONEDNN, self.address, *operands, scratch):
            raise RuntimeError(f"a oneDNN primitive ended with {status.name}")


class Weights:
    """A convolution's weight, in each layout that a primitive has asked for. Most need only one."""

    def __init__(self, weight: Tensor, groups: int, transposed: bool) -> None:
        """From torch's shape."""
        weight = weight.unflatten(0, (groups, -1))
        weight = (weight.transpose(1, 2) if transposed else weight).clone(
            memory_format=torch.contiguous_format
        )
        self.groups, self.outputs, self.inputs = weight.shape[:3]
        self.transposed, self.shape = transposed, weight.squeeze(0).shape
        owner = Owner()
        self._source = owner, owner.layout(self.shape, weight.squeeze(0).stride()), weight
        self._packed: list[tuple[Owner, c_void_p, Tensor]] = []

    def in_layout(self, layout: c_void_p) -> Tensor:
        for owner, known, packed in self._packed:
            if owner.library.dnnl_memory_desc_equal(known, layout):
                return packed
        owner, worker = Owner(), Owner()
        _source_owner, source_layout, source = self._source
        packed = torch.zeros(owner.library.dnnl_memory_desc_get_size(layout), dtype=torch.uint8, device="cpu")
        reorder = worker.describe("reorder", source_layout, worker.engine, layout, worker.engine)
        Call(worker, reorder, {SRC: None, DST: None}).run(source, packed)
        self._source = owner, owner.create("memory_desc", "memory_desc_clone", layout), packed
        self._packed.append(self._source)
        return packed


def convolution(batch: int, axes: Sequence[Axis], weights: Weights, bias: Tensor | None) -> Call:
    """In float32, between dense images whose channels are innermost. Operands: source, target, scratch."""
    require_ordinary(axes, weights.transposed)
    if weights.transposed and bias is not None:
        raise Declined("oneDNN adds a deconvolution's bias more than once where it splits a deep window")
    threads()  # A new thread adopts torch's count, which oneDNN is about to read.
    owner = Owner()
    before, after, _, stride, padding, dilation = zip(*axes, strict=True)
    descriptor = owner.describe(
        "deconvolution_forward" if weights.transposed else "convolution_forward",
        *(owner.engine, INFERENCE, _DECONVOLUTION if weights.transposed else _CONVOLUTION),
        _channels_last(owner, batch, weights.groups * weights.inputs, before),
        owner.layout(weights.shape, None),
        None if bias is None else owner.layout([weights.groups * weights.outputs], [1]),
        _channels_last(owner, batch, weights.groups * weights.outputs, after),
        *(stride, tuple(step - 1 for step in dilation), padding),
        tuple(padding_after(axis, weights.transposed) for axis in axes),
    )
    if "ref" in owner.implementation(descriptor):
        raise Declined("oneDNN has only its slow reference kernel for this shape")
    packed = weights.in_layout(owner.layout_of(descriptor, WEIGHTS))
    constants = {WEIGHTS: packed} if bias is None else {WEIGHTS: packed, BIAS: bias}
    return Call(owner, descriptor, {SRC: None, DST: None, **constants})


def require_ordinary(axes: Sequence[Axis], transposed: bool) -> None:
    """Declines windows with which oneDNN might crash or err, on an input of any size."""
    for axis in axes:
        after = padding_after(axis, transposed)
        if transposed and (
            axis.dilation > 1 or axis.kernel < axis.stride or axis.padding >= axis.kernel or after < 0
        ):
            raise Declined("oneDNN mishandles outputs that no input reaches")
        if not transposed and axis.stride > 1:
            raise Declined("oneDNN mishandles strided windows where they give one column")
        # Otherwise some tap of each window lies in the input, however small that is.
        is_centred = axis.padding == axis.kernel // 2 * axis.dilation and axis.kernel % 2
        if not transposed and not (after == axis.padding and (is_centred or not axis.padding)):
            raise Declined("oneDNN mishandles windows that see only padding")


def padding_after(axis: Axis, transposed: bool) -> int:
    few, many = (axis.input, axis.output) if transposed else (axis.output, axis.input)
    return (few - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1 - axis.padding - many


def _channels_last(owner: Owner, batch: int, channels: int, sides: Sequence[int]) -> c_void_p:
    image = channels * prod(sides)
    if image * 4 >= 2**31:
        raise Declined("oneDNN's kernels hold an image's offsets in 32 bits")
    pitches = [channels * prod(sides[dim + 1 :]) for dim in range(len(sides))]
    return owner.layout((batch, channels, *sides), (image, 1, *pitches))
