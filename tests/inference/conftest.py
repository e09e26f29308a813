import pytest
import torch
from support.networks import Block, ready, unit
from torch import nn

from dnnl_ops import environment
from dnnl_ops.native import library as simd


@pytest.fixture(autouse=True)
def needs_plans():
    if simd.instruction_set() == "baseline":
        pytest.skip("plans need AVX2")


@pytest.fixture(params=["avx2", "avx512"])
def isa(request, monkeypatch):
    is_built = (simd.native_directory() / f"libkernels_{request.param}.so").exists()
    if request.param not in simd.instruction_sets() or not is_built:
        pytest.skip(f"this CPU or build has no {request.param}")
    monkeypatch.setattr(environment, "ISA_CEILING", request.param)
    return request.param


@pytest.fixture
def net():
    return ready(nn.Sequential(unit(3), nn.MaxPool2d(3, 2, 1), Block(), nn.Dropout(), nn.AvgPool2d(2)))


@pytest.fixture
def x():
    return torch.randn(2, 3, 16, 20)
