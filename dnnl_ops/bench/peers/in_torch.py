"""The peers that come with torch."""

from functools import partial

import torch
import torch.nn.functional as F

from dnnl_ops.bench.case import Case, Tensors
from dnnl_ops.bench.compiled import compile_alone, warmed
from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.measure.text import first_line
from dnnl_ops.measure.timing import Contestant


def inductor(case: Case, tensors: Tensors) -> Contestant:
    workload = case.workload
    if workload.quantized:
        raise CannotRun("takes no quantized tensors")
    function = partial(getattr(F, workload.op), **workload.kwargs | workload.operands(case.dtype))
    return Contestant(warmed(tensors.step(compile_alone(function, "inductor"))))


def mkldnn(case: Case, tensors: Tensors) -> Contestant:
    if case.workload.family != "pooling" or case.workload.quantized:
        raise CannotRun("timed for float pooling only")  # Stock's own convolutions are oneDNN's already.
    function = case.function

    def pool(input: torch.Tensor) -> torch.Tensor:
        return function(input.to_mkldnn()).to_dense()

    step = tensors.step(pool)
    try:
        step()
    except NotImplementedError:
        raise CannotRun("no kernel for this op") from None
    except RuntimeError as error:
        raise CannotRun(first_line(error)) from None
    return Contestant(step)
