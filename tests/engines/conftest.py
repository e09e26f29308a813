import pytest
import torch

from dnnl_ops import environment
from dnnl_ops.native import library as simd


@pytest.fixture(params=environment.INSTRUCTION_SETS)
def isa(request, monkeypatch, fresh_routes):
    """Each instruction set in turn, on one thread."""
    if request.param not in simd.instruction_sets():
        pytest.skip(f"this CPU has no {request.param}")
    if not (simd.native_directory() / f"libkernels_{request.param}.so").exists():
        pytest.skip(f"this build has no {request.param}")
    monkeypatch.setattr(environment, "ISA_CEILING", request.param)
    assert f"libkernels_{request.param}.so" in repr(simd.library())
    torch.set_num_threads(1)
