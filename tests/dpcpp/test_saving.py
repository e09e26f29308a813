"""Checkpoints and pickles of the device's tensors."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint

# Written by dnnl-ops 0.1 on torch 2.13 from `contents("dpcpp")`. Every release must open it as it is.
STORED = Path(__file__).with_name("checkpoint-0.1.pt")

pytestmark = pytest.mark.filterwarnings("ignore:Validating sparse")


def contents(device):
    weight = torch.nn.Parameter(torch.arange(6.0, device=device).view(2, 3))
    return {
        "weight": weight,
        "tied": weight,
        "column": weight.detach()[:, 1],
        "half": torch.ones(2, dtype=torch.bfloat16, device=device),
        "empty": torch.ones(0, device=device),
        "sparse": torch.eye(2, device=device).to_sparse(),
    }


def check(loaded, device):
    torch.testing.assert_close(loaded, contents(device), rtol=0, atol=0)
    assert isinstance(loaded["weight"], torch.nn.Parameter) and loaded["tied"] is loaded["weight"]


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize(
    ("saved_on", "map_location", "loaded_on"),
    [
        ("dpcpp", None, "dpcpp"),
        ("dpcpp", "cpu", "cpu"),
        ("dpcpp", {"dpcpp:0": "cpu"}, "cpu"),
        ("cpu", "dpcpp", "dpcpp"),
        ("cpu", None, "cpu"),
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_save_and_load(saved_on, map_location, loaded_on, weights_only, zipped):
    file = io.BytesIO()
    torch.save(contents(saved_on), file, _use_new_zipfile_serialization=zipped)
    file.seek(0)
    loaded = torch.load(file, map_location=map_location, weights_only=weights_only)
    check(loaded, loaded_on)
    assert loaded["column"].untyped_storage() is loaded["weight"].untyped_storage()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_deepcopy_and_pickle(dpcpp, duplicate):
    original = contents(dpcpp)
    twin = duplicate(original)
    original["weight"].detach().zero_()
    check(twin, dpcpp)


@pytest.mark.parametrize("mmap", [False, True])
def test_the_first_releases_checkpoint_opens(dpcpp, mmap):
    check(torch.load(STORED, mmap=mmap), dpcpp)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_distributed_checkpoint(dpcpp, tmp_path):
    torch.distributed.checkpoint.save({"x": torch.arange(4.0, device=dpcpp)}, checkpoint_id=tmp_path)
    state = {"x": torch.zeros(4, device=dpcpp)}
    torch.distributed.checkpoint.load(state, checkpoint_id=tmp_path)
    assert state["x"].tolist() == [0, 1, 2, 3]


def test_a_checkpoint_loads_where_we_are_not_installed(dpcpp, python, tmp_path):
    torch.save(contents(dpcpp), tmp_path / "model.pt")
    printed = python("""
        import sys, warnings
        warnings.filterwarnings("ignore", "Validating sparse")
        sys.modules["dnnl_ops"] = None  # importing it now fails
        import torch

        loaded = torch.load("model.pt", map_location="cpu", weights_only=True)
        print({tensor.device.type for tensor in loaded.values()}, loaded["column"].tolist())
    """)
    assert printed == "{'cpu'} [1.0, 4.0]\n"
