"""A comparison from start to end: check each way against the model as it is, then time them in turns."""

import math
import random
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from dnnl_ops.comparison import answers, ways
from dnnl_ops.comparison.isolation import Original
from dnnl_ops.comparison.result import MARGIN, STOCK, Comparison, Row
from dnnl_ops.comparison.survey import Survey
from dnnl_ops.comparison.trial import Trial

FEWEST_ROUNDS, MOST_ROUNDS = 5, 31
TIMING_SECONDS, SAMPLE_SECONDS = 10.0, 0.02

Show = Callable[[str, float], None]


def hold(original: Original, *, compiles: bool, trains: bool, quiet: bool) -> Comparison:
    def new_trial() -> Trial:
        return Trial(original.copy(), trains=trains, shared_modules=lambda: original.shared_modules)

    ways.require_cpu(original)
    rows = {way: Row(way) for way in (STOCK, *ways.WAYS) if compiles or way != "compile"}
    with _progress(quiet) as show:
        show(f"Running {STOCK}", 0)
        trials = {STOCK: new_trial()}
        # An error here is the model's own, and is the user's to see.
        with original.finding_modules(trials[STOCK].call):
            expected, rows[STOCK].first_call = _first_calls(trials[STOCK], original)
        if trains and answers.GRADIENT not in expected[0]:
            raise ValueError(
                "train=True needs an output that depends on a parameter, or on an argument with "
                "requires_grad=True. Return the loss, and leave the backward pass to compare."
            )
        rows[STOCK].difference = 0.0
        hint = " (the model draws random numbers)" if original.random.torch_has_moved() else ""
        survey = Survey.of(trials[STOCK])

        for number, (way, row) in enumerate(list(rows.items())[1:], 1):
            show(f"Checking {way}", number / len(rows) / 2)
            with _failing_as(row):
                trial = ways.WAYS[way](new_trial(), original, survey)
                actual, row.first_call = _first_calls(trial, original)
                found = list(map(answers.difference, actual, expected))
                row.difference = max(size for size, _ in found)
                if why := next((why for _, why in found if why), ""):
                    row.reason = f"another answer: {why}{hint}"
                else:
                    trials[way] = trial
        samples = _race(trials, rows, original, show)

    seconds = {way: statistics.median(times) for way, times in samples.items()}
    for way, median in seconds.items():
        rows[way].seconds = median
    winners = [way for way in samples if wins(samples[way], samples[STOCK])]
    best = min(winners, key=seconds.__getitem__, default=STOCK)
    setting = f"{'Forward and backward' if trains else 'Forward'}, threads: {torch.get_num_threads()}"
    return Comparison(list(rows.values()), best, trials[best].code, setting, survey.shares(seconds[STOCK]))


def wins(samples: list[float], stocks: list[float]) -> bool:
    """Whether the rounds' median speed-up is past the margin, by a sign test at two standard deviations."""
    speedups = sorted(stock / sample for stock, sample in zip(stocks, samples, strict=True))
    return speedups[max(0, int(len(speedups) / 2 - math.sqrt(len(speedups))))] > MARGIN


def _first_calls(trial: Trial, original: Original) -> tuple[list[answers.Answer], float]:
    """Two answers, as the first call may take another route than the later ones, and the first's seconds."""
    original.restore()
    with trial.context():
        first = trial.run()
        return [first.answer(), trial.run().answer()], first.seconds


def _race(
    trials: dict[str, Trial], rows: dict[str, Row], original: Original, show: Show
) -> dict[str, list[float]]:
    """A sample of each way in each round, so that a change in the machine's load meets them all."""
    samples: dict[str, list[float]] = {way: [] for way in trials}
    start = perf_counter()
    for turn in range(MOST_ROUNDS):
        time_used = (perf_counter() - start) / TIMING_SECONDS
        done = min(turn / FEWEST_ROUNDS, max(time_used, turn / MOST_ROUNDS))
        if done >= 1:
            break
        show("Timing", (1 + done) / 2)
        for way in random.Random(turn).sample(list(samples), len(samples)):
            original.random.restore()  # A random transform then does the same work in each way.
            guard: AbstractContextManager[None] = nullcontext() if way == STOCK else _failing_as(rows[way])
            with guard:
                samples[way].append(_sample(trials[way]))
            if rows[way].reason:
                del samples[way]
    return samples


def _sample(trial: Trial) -> float:
    """A short call is repeated, and its first run, which finds another way's caches, is not counted."""
    with trial.context():
        end = perf_counter() + SAMPLE_SECONDS
        times = [trial.run().seconds]
        while perf_counter() < end:
            times.append(trial.run().seconds)
    return statistics.median(times[1:] or times)


@contextmanager
def _failing_as(row: Row) -> Iterator[None]:
    try:
        yield
    except ways.Unsuited as why:
        row.reason = f"not tried: {why}"
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        row.reason = f"failed: {type(error).__name__}: {first_line}"


@contextmanager
def _progress(quiet: bool) -> Iterator[Show]:
    """Drawn between calls only: a thread that redraws it would disturb the timing."""
    console = Console(stderr=True)
    with Progress(
        BarColumn(),
        TextColumn("{task.description}"),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=quiet or not (console.is_terminal or console.is_jupyter),
    ) as progress:
        task = progress.add_task("", total=1)
        yield lambda doing, done: progress.update(task, description=doing, completed=done, refresh=True)
