"""OpenCV: one call for each image, reading torch's memory in place and writing to an output that exists.

An image is one channel of an NCHW batch, or all channels of a channels_last one where they are treated alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from dnnl_ops.bench.case import NCHW, Case, Tensors
from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.peers import runtimes
from dnnl_ops.bench.peers.onnx_calls import Buffers
from dnnl_ops.bench.workloads import Workload
from dnnl_ops.measure.timing import Contestant

PACKAGES = ("opencv-python-headless", "opencv-python")
MOST_CHANNELS = 128

Calls = list[Callable[[], Any]]


def prepare(case: Case, tensors: Tensors) -> Contestant:
    runtimes.require("cv2")
    workload = case.workload
    if workload.kind not in (*_CALLS, "conv"):
        raise CannotRun("timed for filters, interpolate, grid_sample and pad only")
    buffers = Buffers(case, tensors)
    if case.layout != NCHW and workload.shape[1] > MOST_CHANNELS:
        raise CannotRun(f"has at most {MOST_CHANNELS} channels")
    if workload.kind != "conv" and workload.rank != 2:
        raise CannotRun("has 2-D images only")
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    if workload.kind == "conv":
        return _filter(cv2, case, buffers)
    input, output = buffers.input, buffers.outputs["values"]
    batches = (input, output) if case.layout == NCHW else (input[:, None], output[:, None])
    function = _CALLS[workload.kind](cv2, workload)
    calls: Calls = [
        partial(function(number), image, dst=result)
        for number, (images, results) in enumerate(zip(*batches, strict=True))
        for image, result in zip(images, results, strict=True)
    ]
    return Contestant(partial(_run, calls), own_threads=True, finish=buffers.result)


def _run(calls: Calls) -> None:
    for call in calls:
        call()


def _pad(cv2: Any, workload: Workload) -> Callable[[int], Callable[..., Any]]:
    left, right, top, bottom = sides = workload.kwargs["pad"]
    if min(sides) < 0:
        raise CannotRun("has no negative padding")
    borders = {
        "reflect": cv2.BORDER_REFLECT_101,
        "replicate": cv2.BORDER_REPLICATE,
        "circular": cv2.BORDER_WRAP,
    }
    border = borders[workload.kwargs["mode"]]
    return lambda _: partial(
        cv2.copyMakeBorder, top=top, bottom=bottom, left=left, right=right, borderType=border
    )


def _resize(cv2: Any, workload: Workload) -> Callable[[int], Callable[..., Any]]:
    kwargs = workload.kwargs
    if kwargs.get("antialias") or kwargs.get("align_corners"):
        raise CannotRun("has no antialias or align_corners")
    modes = {
        "nearest": cv2.INTER_NEAREST,
        "nearest-exact": cv2.INTER_NEAREST_EXACT,
        "bilinear": cv2.INTER_LINEAR,
        "bicubic": cv2.INTER_CUBIC,
        "area": cv2.INTER_AREA,
    }
    size, mode = workload.output_shape[:1:-1], modes[kwargs.get("mode", "nearest")]
    return lambda _: partial(cv2.resize, dsize=size, interpolation=mode)


def _remap(cv2: Any, workload: Workload) -> Callable[[int], Callable[..., Any]]:
    """The grid is turned into pixel coordinates beforehand, as OpenCV's users hold it."""
    kwargs, sizes = workload.kwargs, torch.tensor(workload.shape[:1:-1])
    aligned, grid = kwargs.get("align_corners"), workload.operands(torch.float32)["grid"]
    pixels = ((grid + 1) / 2 * (sizes - 1) if aligned else ((grid + 1) * sizes - 1) / 2).numpy()
    modes = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
    borders = {
        "zeros": cv2.BORDER_CONSTANT,
        "border": cv2.BORDER_REPLICATE,
        "reflection": cv2.BORDER_REFLECT_101 if aligned else cv2.BORDER_REFLECT,
    }
    mode, border = modes[kwargs.get("mode", "bilinear")], borders[kwargs.get("padding_mode", "zeros")]
    return lambda number: partial(
        cv2.remap, map1=pixels[number], map2=None, interpolation=mode, borderMode=border
    )


def _filter(cv2: Any, case: Case, buffers: Buffers) -> Contestant:
    """OpenCV's output has the input's size. Cropping it is a view, and is not timed."""
    workload, channels = case.workload, case.workload.shape[1]
    operands = workload.operands(torch.float32)
    weight, (before, after) = operands["weight"], workload.padding
    bias = operands.get("bias", torch.zeros(len(weight)))
    if set(workload.stride + workload.per_axis("dilation", 1)) != {1} or weight.shape[1] != 1:
        raise CannotRun("has no stride or dilation, and filters each channel alone")
    if workload.rank == 1 or max([1, *workload.kernel[:-2]]) > 1 or any(before[:-2]):
        raise CannotRun("has 2-D filters only")
    if any(a + b >= k for a, b, k in zip(before, after, workload.kernel, strict=True)):
        raise CannotRun("has no output larger than the input")
    kernels = weight.reshape(len(weight), *workload.kernel[-2:]).numpy()
    functions = [
        _correlation(cv2, kernel, anchor=(before[-1], before[-2]), delta=float(offset))
        for kernel, offset in zip(kernels, bias, strict=True)
    ]
    input = buffers.input
    if case.layout == NCHW:
        full = np.zeros((len(input), len(weight), *input.shape[2:]), np.float32)
        jobs = [(f, input[:, n * channels // len(weight)], full[:, n]) for n, f in enumerate(functions)]
    elif len(weight) == channels and (weight == weight[0]).all() and (bias == bias[0]).all():
        full = np.zeros_like(input)
        jobs = [(functions[0], input, full)]
    else:
        raise CannotRun("has one filter for all channels of an image")
    calls: Calls = [
        partial(function, images[index], dst=results[index])
        for function, images, results in jobs
        for index in np.ndindex(images.shape[: workload.rank - 1])
    ]
    height, width = workload.output_shape[-2:]
    output = torch.from_numpy(full).movedim(1 if case.layout == NCHW else -1, 1)[..., :height, :width]
    return Contestant(partial(_run, calls), own_threads=True, finish=lambda _: output)


def _correlation(cv2: Any, kernel: np.ndarray, **options: Any) -> Callable[..., Any]:
    """In two passes where the kernel is an outer product."""
    options |= {"ddepth": -1, "borderType": cv2.BORDER_CONSTANT}
    if np.linalg.matrix_rank(kernel) > 1:
        return partial(cv2.filter2D, kernel=kernel, **options)
    row, column = np.unravel_index(np.abs(kernel).argmax(), kernel.shape)
    vertical = kernel[:, column] / (kernel[row, column] or 1)
    return partial(cv2.sepFilter2D, kernelX=kernel[row], kernelY=vertical, **options)


_CALLS = {"pad": _pad, "interpolate": _resize, "grid_sample": _remap}
