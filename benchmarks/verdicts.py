"""What the checks of `optimize` on many models share."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection
from typing import Annotated, Any

import torch
import typer

import dnnl_ops
from dnnl_ops.measure import answers

Filter = Annotated[list[str] | None, typer.Option("--filter", help="Only names with this text. Repeatable.")]


def same_and_planned(use: Callable[[], Any], expected: Any, least_planned: float) -> str:
    """The first use, which captures, and a later one must both give the expected values and strides."""
    assert all(part.isfinite().all() for part in answers.tensors(expected)), "stock's answer is not finite"
    first = use()
    with dnnl_ops.record() as report:
        later = use()
    worst = answers.check([first, later], [expected] * 2, answers.MODEL_TOLERANCE, strides=True)
    left: Counter[str] = Counter()
    for row in report.rows:
        if row.engine != "plan":
            left[f"{row.op}: {row.reason or row.engine}"] += row.calls
    calls = sum(row.calls for row in report.rows)
    share = 1 - left.total() / calls if calls else 0
    reasons = "".join(f"\n    {count} {why}" for why, count in left.most_common(3))
    assert share >= least_planned, f"{share:.0%} of its layers ran in plans, not {least_planned:.0%}{reasons}"
    return f"differs by {worst:.0e}; {share:.0%} of {calls} layers ran in plans{reasons}"


def check_each(names: Collection[str], check: Callable[[str], str], texts: list[str] | None) -> None:
    chosen = [name for name in names if any(text in name for text in texts or [""])]
    if not chosen:
        raise typer.BadParameter(f"matches none of {', '.join(names)}", param_hint="--filter")
    warnings.simplefilter("ignore")
    passed = 0
    for name in chosen:
        try:
            with torch.no_grad(), dnnl_ops.options(strict=True):
                line = check(name)
            passed += 1
        except Exception as error:  # One model's failure must not hide the others'.
            line = f"FAILED: {type(error).__name__}: {error}"
        print(f"{name}: {line}", flush=True)
    print(f"{passed} of {len(chosen)} models pass")
    raise typer.Exit(passed < len(chosen))
