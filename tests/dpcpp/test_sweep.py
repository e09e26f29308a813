"""A seeded part of the sweep, and autocast's policy on the same samples."""

import random
from itertools import islice

import pytest
import torch
from dpcpp import sweep

# These needed a kernel or a rule of their own.
ALWAYS = [
    "nn.GRU",
    "nn.LSTMCell",
    "nn.functional.conv2d",
    "nn.functional.dropout",
    "nn.functional.one_hot",
    "nn.functional.scaled_dot_product_attention",
    "resize_",
    "sparse.mm.reduce",
    "tensor_split",
    "to_sparse",
]
ON_CPU = [op for op in sweep.op_db if op.supports_dtype(torch.float32, "cpu") and "jiterator" not in op.name]
PICKED = random.Random(0).sample(sorted(entry.full_name for entry in ON_CPU), 250)
PICKED += random.Random(0).sample(sorted(sweep.MODULES), 40)


@pytest.mark.parametrize("name", sorted({*ALWAYS, *PICKED}))
def test_the_device_gives_cpus_results(dpcpp, name):
    assert sweep.check(name, dpcpp, limit=8) > 0


def outcome_under_autocast(entry, sample, device):
    input, args, kwargs = sweep.all_moved((sample.input, sample.args, sample.kwargs), device)
    try:
        with torch.autocast(device.type, torch.bfloat16):
            return [tensor.dtype for tensor in sweep.tensors(entry(input, *args, **kwargs))]
    except (RuntimeError, ValueError, TypeError):
        return "raises"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_cpus_types_for_every_op(dpcpp, dtype):
    differing, compared = {}, 0
    for entry in ON_CPU:
        try:
            samples = list(islice(sweep.samples(entry, dtype), 1))
        except (RuntimeError, KeyError):  # The samples themselves need a kernel that bfloat16 lacks.
            continue
        for sample in samples:
            stock, ours = (outcome_under_autocast(entry, sample, on) for on in (torch.device("cpu"), dpcpp))
            compared += stock != "raises"
            if ours != stock:
                differing[entry.full_name] = ours, stock
    ours_alone = {"_upsample_bilinear2d_aa": ([dtype], "raises")}  # PyTorch has no 16-bit kernel.
    assert differing == (ours_alone if dtype is torch.bfloat16 else {}) and compared > 500
