import pytest

from dnnl_ops import environment
from dnnl_ops.native import library


@pytest.fixture(params=["avx2", "avx512"])
def isa(request, monkeypatch):
    """Each instruction set that has steps, in turn."""
    is_built = (library.native_directory() / f"libkernels_{request.param}.so").exists()
    if request.param not in library.instruction_sets() or not is_built:
        pytest.skip(f"this CPU or build has no {request.param}")
    monkeypatch.setattr(environment, "ISA_CEILING", request.param)
    return request.param
