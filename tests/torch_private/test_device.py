import io
import warnings
from importlib import import_module

import pytest
import torch

from dnnl_ops.torch_private import device as private

pytestmark = pytest.mark.usefixtures("dpcpp")


def test_backend_name():
    assert private.backend_name() == "dpcpp"


def test_the_registered_module_satisfies_manual_seed():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        torch.manual_seed(5)
    assert torch.dpcpp.initial_seed() == 5


def test_the_device_is_not_torchs_accelerator():
    assert not torch.accelerator.is_available()
    assert torch.get_device_module() is not torch.dpcpp
    assert torch.nn.DataParallel(torch.nn.ReLU()).device_ids == []


def test_dlpack_shares_the_memory(dpcpp):
    tensor = torch.arange(6.0, device=dpcpp).view(2, 3).T
    shared = torch.from_dlpack(tensor)
    assert (shared.device, shared.data_ptr(), shared.stride()) == (dpcpp, tensor.data_ptr(), tensor.stride())
    assert torch.from_dlpack(tensor, device="cpu").numpy().tolist() == tensor.tolist()
    assert torch.from_dlpack(tensor.cpu()).is_cpu


def test_optimizers_choose_their_kernels_as_on_cpu(dpcpp):
    choose = import_module("torch.optim.optimizer")._default_to_fused_or_foreach
    assert choose([torch.ones(1, device=dpcpp)], False) == choose([torch.ones(1)], False)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_tensors_are_saved_by_their_parts(dpcpp, layout):
    file = io.BytesIO()
    torch.save(torch.eye(3, device=dpcpp).to_sparse(layout=layout), file)
    file.seek(0)
    loaded = torch.load(file, map_location=lambda storage, _: storage)
    assert loaded.is_cpu and loaded.layout == layout and torch.equal(loaded.to_dense(), torch.eye(3))
