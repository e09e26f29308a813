"""What `optimize` costs on a torchvision model: its first call, its memory, and shapes that never repeat.

    python benchmarks/optimize_costs.py [--model resnet18] [--shapes 2000] [--threads 2]

On one thread it counts CPU time, which other processes disturb less.
"""

import argparse
import ctypes
import gc
import math
import random
import time
from itertools import product
from pathlib import Path

import torch
import torchvision

import dnnl_ops

SMALLEST = 66


def resident() -> float:
    """In MiB, without what the allocator merely keeps."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--shapes", type=int, default=2000)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    clock = time.process_time if options.threads == 1 else time.perf_counter

    def seconds(module: torch.nn.Module, input: torch.Tensor) -> float:
        start = clock()
        module(input)
        return clock() - start

    model, image = torchvision.models.get_model(options.model).eval(), torch.randn(1, 3, 224, 224)
    model(image)
    fast, weights = dnnl_ops.optimize(model), sum(tensor.nbytes for tensor in model.parameters()) / 2**20
    before = resident()
    first = seconds(fast, image)
    print(f"first call: {first:.1f} s and {resident() - before:.0f} MiB, for {weights:.0f} MiB of weights")

    sides = range(SMALLEST, SMALLEST + math.isqrt(options.shapes) + 1)
    shapes = random.Random(0).sample(list(product(sides, sides)), options.shapes)
    ours, stock = first, 0.0
    for count, shape in enumerate(shapes, 1):
        input = torch.randn(1, 3, *shape)
        ours, stock = ours + seconds(fast, input), stock + seconds(model, input)
        if count % math.ceil(len(shapes) / 4) == 0 or count == len(shapes):
            grown = resident() - before
            print(
                f"{count} shapes: {ours:.1f} s with all captures, stock {stock:.1f} s; {grown:.0f} MiB in all"
            )


if __name__ == "__main__":
    main()
