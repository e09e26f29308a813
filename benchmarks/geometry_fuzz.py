"""Checks `optimize` on seeded random convolutions, degenerate ones among them, against float64.

    python benchmarks/geometry_fuzz.py [--count 2000] [--seed 0] [--isa avx2]

Each instruction set gets child processes of its own, so a crash is reported with its seed like any fault.
"""

import argparse
import copy
import os
import random
import subprocess
import sys
from typing import Any

import torch
from torch import Tensor, nn

import dnnl_ops
from dnnl_ops.native import library

ONEDNN_NAMES = {"avx2": "AVX2", "avx512": "AVX512_CORE"}
AT_ONCE, IN_A_CHILD = 40, 1000
TOLERANCE = 2e-5  # of the largest element


class Case(nn.Module):
    """A convolution with a random choice of what can be fused into it."""

    def __init__(self, layer: nn.Module, rng: random.Random) -> None:
        super().__init__()
        self.layer, self.joins = layer, rng.random() < 0.3
        self.activation = rng.choice([nn.Identity(), nn.ReLU(), nn.SiLU()])
        self.adds = rng.choice([None, "first", "last"])

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        y = self.layer(x)
        y = self.activation(y + residual if self.adds == "first" else y)
        y = y + residual if self.adds == "last" else y
        return torch.cat([residual[:, :3], y], 1) if self.joins else y


class Cases(nn.ModuleList):
    def forward(self, inputs: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        return [case(*pair) for case, pair in zip(self, inputs)]  # noqa: B905 (Dynamo)


def draw_layer(rng: random.Random) -> tuple[nn.Module, list[int]]:
    rank, kind = (
        rng.choice([1, 2, 2, 2, 3]),
        rng.choice(["dense"] * 3 + ["3x3", "point", "stem", "depthwise", "groups", "deep"]),
    )

    def each(*choices: int) -> list[int]:
        return [rng.choice(choices) for _ in range(rank)]

    inputs, outputs, groups = rng.choice([1, 2, 3, 8, 17, 40]), rng.choice([1, 8, 9, 24, 33, 70, 130]), 1
    kernel, stride, padding = each(1, 2, 3, 3, 5, 7), each(1, 1, 2, 2, 3, 4), each(0, 0, 1, 1, 2, 3, 5)
    dilation, sides = each(1, 1, 1, 2, 3), each(1, 1, 2, 3, 4, 7, 12, 9 if rank == 3 else 30)
    if kind == "3x3":
        inputs, outputs = rng.choice([32, 50, 97]), rng.choice([32, 45, 64, 100])
        kernel[-2:], stride[-2:], dilation[-2:], sides[-2:] = (
            each(3)[-2:],
            each(1)[-2:],
            each(1)[-2:],
            each(13, 16, 22, 35)[-2:],
        )
    elif kind == "stem":
        inputs, sides[-1], dilation[-1] = rng.choice([1, 3, 4]), rng.choice([49, 100]), 1
    elif kind == "point":
        inputs, kernel, stride, padding = rng.choice([5, 64, 600, 1100]), each(1), each(1, 1, 1, 2), each(0)
    elif kind == "deep":  # Kernels split such sums into passes.
        inputs, outputs = rng.choice([200, 320, 640, 1030]), rng.choice([3, 16, 24, 70])
        size, step, side = rng.choice([(4, 2, 1), (6, 2, 2), (8, 4, 2), (3, 1, 1), (5, 1, 2), (7, 1, 3)])
        kernel, stride, padding, dilation = each(size), each(step), each(side), each(1)
    elif kind == "depthwise":
        inputs = outputs = groups = rng.choice([8, 13, 16, 40, 150])
    elif kind == "groups":
        groups = rng.choice([2, 3, 8])
        inputs, outputs = groups * rng.choice([1, 2, 4, 19]), groups * rng.choice([1, 4, 8, 20, 70])
    shape = [rng.choice([1, 1, 2, 3]), inputs, *sides]
    options = {"groups": groups, "bias": rng.random() < 0.7, "dilation": dilation}
    if rng.random() < (0.5 if kind == "deep" else 0.2):
        options["output_padding"] = [rng.randrange(step) * (kind != "deep") for step in stride]
        return getattr(nn, f"ConvTranspose{rank}d")(
            inputs, outputs, kernel, stride, padding, **options
        ), shape
    return getattr(nn, f"Conv{rank}d")(inputs, outputs, kernel, stride, padding, **options), shape


def draw(seed: int) -> tuple[Case, tuple[Tensor, Tensor], Tensor]:
    """A valid case, its inputs, and its exact result."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    while True:
        layer, shape = draw_layer(rng)
        x = torch.randn(shape)
        if sum(map(Tensor.numel, layer.parameters())) * x[:, 0].numel() > 1e8:
            continue
        try:
            residual = torch.randn(layer(x).shape)
        except RuntimeError:
            continue
        if residual.numel():
            case = Case(layer, rng).eval()
            return case, (x, residual), copy.deepcopy(case).double()(x.double(), residual.double())


def check(seeds: range) -> int:
    """Print each wrong case, and return how many convolutions ran in plans."""
    cases, inputs, exact = zip(*map(draw, seeds), strict=True)
    fast = dnnl_ops.optimize(Cases(cases).eval())
    with dnnl_ops.record() as report:
        results = fast(list(inputs))
    for seed, case, pair, result, wanted in zip(seeds, cases, inputs, results, exact, strict=True):
        if not (result - wanted).abs().max() <= TOLERANCE * wanted.abs().max():
            print(f"wrong: seed {seed}, {case.layer} on {list(pair[0].shape)}", flush=True)
    return sum(row.calls for row in report.rows if row.engine == "plan" and "conv" in row.op)


def work(seeds: range) -> None:
    planned = 0
    with torch.no_grad(), dnnl_ops.options(strict=True):
        for start in range(0, len(seeds), AT_ONCE):
            some = seeds[start : start + AT_ONCE]
            print(f"trying seeds {some.start} to {some[-1]}", flush=True)
            planned += check(some)
    print(f"{library.instruction_set()}: {planned} of {len(seeds)} ran in plans")


def fuzz(isa: str, seeds: range) -> tuple[bool, str]:
    """Whether all was well in a child process, and what it had to say."""
    settings = {"DNNL_OPS_ISA": isa, "ONEDNN_MAX_CPU_ISA": ONEDNN_NAMES[isa]}
    command = [sys.executable, __file__, "--child", f"--seed={seeds.start}", f"--count={len(seeds)}"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    wrong = [line for line in lines if line.startswith("wrong")]
    ending = [f"exit status {done.returncode}", done.stderr[-2000:]] if done.returncode else []
    return not (wrong or ending), "\n".join([*wrong, *lines[-1:], *ending])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=2000, help="convolutions for each instruction set")
    parser.add_argument("--seed", type=int, default=0, help="of the first one")
    parser.add_argument("--isa", choices=ONEDNN_NAMES, action="append", help="default: all that this CPU has")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options: Any = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    if options.child:
        return work(seeds)
    all_well = True
    for isa in options.isa or [name for name in ONEDNN_NAMES if name in library.instruction_sets()]:
        for start in range(0, len(seeds), IN_A_CHILD):
            is_well, text = fuzz(isa, seeds[start : start + IN_A_CHILD])
            all_well &= is_well
            print(text, flush=True)
    sys.exit(not all_well)


if __name__ == "__main__":
    main()
