"""Checks `optimize` on the models of torchvision, timm, MONAI and transformers, with random weights.

    python benchmarks/model_zoo.py [--filter TEXT] [--reshape] [--time] [--reasons]

Every output must have the original's values and strides, and no plan may fail or be dropped.
"""

import argparse
import sys
import warnings
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import torch
from torch import nn
from zoo_models import MODELS, Model

import dnnl_ops
from dnnl_ops.measure import answers
from dnnl_ops.measure.timing import Contestant, Effort, race


def difference(actual: Any, expected: Any) -> float:
    assert type(actual) is type(expected), "the output has another type"
    assert all(part.isfinite().all() for part in answers.tensors(expected)), "stock's output is not finite"
    return answers.check(actual, expected, answers.MODEL_TOLERANCE, strides=True)


def build(model: Model) -> nn.Module:
    torch.manual_seed(0)
    with redirect_stdout(None):
        module = model.make()
    # With batch norm's initial statistics, the signal dies out or explodes.
    module.eval()
    norms: list[Any] = [part for part in module.modules() if getattr(part, "running_mean", None) is not None]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        module(model.input(4))
    for norm in norms:
        norm.running_var += 0.2 * norm.running_var.mean()  # So few samples leave some variances near zero.
    return module.eval()


def check(model: Model, options: Any) -> str:
    module = build(model)
    fast = dnnl_ops.optimize(module)
    inputs = [model.input(batch) for batch in ((2, 2, 3) if options.reshape else (2, 2))]
    worst = max(difference(fast(input), module(input)) for input in inputs)
    with dnnl_ops.record() as report:
        fast(inputs[0])
    planned = sum(row.calls for row in report.rows if row.engine == "plan")
    left: Counter[str] = Counter()
    for row in report.rows:
        if row.engine != "plan":
            left[f"{row.op}: {row.reason or row.engine}"] += row.calls
    line = f"differs by {worst:.0e}; {planned} layers in plans, {left.total()} ops outside"
    if options.time:
        steps = {"stock": partial(module, inputs[0]), "optimize": partial(fast, inputs[0])}
        timings = race({name: Contestant(step) for name, step in steps.items()}, Effort(7, 0.3))
        line += f"; {timings['stock'].seconds / timings['optimize'].seconds:.2f}x"
    return "\n".join([line, *(f"    {count} {why}" for why, count in left.most_common(6 * options.reasons))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--filter", action="append", metavar="TEXT", help="only models with this in their name"
    )
    parser.add_argument("--reshape", action="store_true", help="also try another batch size")
    parser.add_argument("--time", action="store_true", help="give the speed-up over the original")
    parser.add_argument("--reasons", action="store_true", help="list the commonest ops outside plans")
    options = parser.parse_args()
    chosen = [name for name in MODELS if any(text in name for text in options.filter or [""])]
    if not chosen:
        parser.error(f"--filter matches none of {', '.join(MODELS)}")
    warnings.simplefilter("ignore")
    matched = 0
    for name in chosen:
        try:
            with torch.no_grad(), dnnl_ops.options(strict=True):
                line = check(MODELS[name], options)
            matched += 1
        except Exception as error:  # One model's failure must not hide the others'.
            line = f"FAILED: {type(error).__name__}: {error}"
        print(f"{name}: {line}", flush=True)
    print(f"{matched} of {len(chosen)} models match")
    sys.exit(matched < len(chosen))


if __name__ == "__main__":
    main()
