"""The peers that come with torch."""

from functools import partial

import torch
import torch.nn.functional as F

from dnnl_ops.bench.case import Case, Tensors
from dnnl_ops.bench.compiled import compile_alone, warmed
from dnnl_ops.bench.contest import CannotRun, first_line
from dnnl_ops.bench.timing import Contestant


def inductor(case: Case, tensors: Tensors) -> Contestant:
    function = partial(getattr(F, case.workload.op), **case.workload.kwargs)
    return Contestant(warmed(tensors.step(compile_alone(function, "inductor"))))


def mkldnn(case: Case, tensors: Tensors) -> Contestant:
    def pool(input: torch.Tensor) -> torch.Tensor:
        return case.workload(input.to_mkldnn()).to_dense()

    step = tensors.step(pool)
    try:
        step()
    except NotImplementedError:
        raise CannotRun("no kernel for this op") from None
    except RuntimeError as error:
        raise CannotRun(first_line(error)) from None
    return Contestant(step)
