"""Writes this folder's pickles, with the releases that they name. They must stay as they are.

0.1 is commit e2e3777, and 0.2 is commit 2bed78d.
"""

import pickle
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import dnnl_ops


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 1)
    model = nn.Sequential(*layers)
    model(torch.randn(2, 3, 16, 16))  # for batch statistics
    return model.eval()


def main():
    release = dnnl_ops.__version__[:3]
    model, input = network(), torch.randn(1, 3, 16, 16)
    fast = dnnl_ops.optimize(model)
    with torch.no_grad():
        fast(input)
        torch.save((fast, input, model(input)), Path(__file__).with_name(f"optimized-{release}.pt"))
    if release != "0.1":
        return

    holder = nn.Module()
    # Unpatched, F.max_pool2d is a local function that PyTorch itself cannot pickle.
    holder.pool_before, holder.pad_before = F.max_pool2d_with_indices, F.pad
    holder.pool_ours, holder.pad_ours = dnnl_ops.functional.max_pool2d, dnnl_ops.functional.pad
    with dnnl_ops.patch():
        holder.pool_during, holder.pad_during = F.max_pool2d, F.pad
        Path(__file__).with_name("functions-0.1.pickle").write_bytes(pickle.dumps(holder))


if __name__ == "__main__":
    main()
