"""A comparison from start to end: check each way against the model as it is, then time them in turns."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from dnnl_ops.comparison import ways
from dnnl_ops.comparison.isolation import Original
from dnnl_ops.comparison.result import LOSSY, MARGIN, STOCK, Comparison, Row
from dnnl_ops.comparison.survey import Survey
from dnnl_ops.comparison.trial import Trial
from dnnl_ops.measure import answers
from dnnl_ops.measure.text import first_line
from dnnl_ops.measure.timing import Contestant, Effort, race

EFFORT = Effort(rounds=31, seconds=2.5, fewest=5)
LOSSY_TOLERANCE = 0.25  # of the largest magnitude

Show = Callable[[str, float], None]


def hold(original: Original, *, compiles: bool, lossy: bool, trains: bool, quiet: bool) -> Comparison:
    def new_trial() -> Trial:
        return Trial(original.copy(), trains=trains, shared_modules=lambda: original.shared_modules)

    ways.require_cpu(original)
    asked = {"compile": compiles} | dict.fromkeys(LOSSY, lossy)
    rows = {way: Row(way) for way in (STOCK, *ways.WAYS) if asked.get(way, True)}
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
                if way in LOSSY:  # Its user wants the time even where a token or a label has changed.
                    trials[way] = trial
                check = partial(answers.check, tolerance=LOSSY_TOLERANCE if way in LOSSY else None)
                row.difference = max(map(check, actual, expected))
                trials[way] = trial
            row.reason += hint * row.reason.startswith("another answer")
        contestants = {way: _Timed(trial, rows[way], original) for way, trial in trials.items()}
        timings = race(contestants, EFFORT, lambda done: show("Timing", (1 + done) / 2))

    timings = {way: timing for way, timing in timings.items() if math.inf not in timing.samples}
    seconds = {way: timing.seconds for way, timing in timings.items()}
    for way, median in seconds.items():
        rows[way].seconds = median
    winners = [
        way for way in timings if not rows[way].reason and wins(timings[way].samples, timings[STOCK].samples)
    ]
    best = min(winners, key=seconds.__getitem__, default=STOCK)
    setting = f"{'Forward and backward' if trains else 'Forward'}, threads: {torch.get_num_threads()}"
    return Comparison(list(rows.values()), best, trials[best].code, setting, survey.shares(seconds[STOCK]))


def wins(samples: list[float], stocks: list[float]) -> bool:
    """Whether the rounds' median speed-up is past the margin, by a sign test at two standard deviations."""
    speedups = sorted(stock / sample for stock, sample in zip(stocks, samples, strict=False))
    return speedups[max(0, int(len(speedups) / 2 - math.sqrt(len(speedups))))] > MARGIN


def _first_calls(trial: Trial, original: Original) -> tuple[list[answers.Answer], float]:
    """Two answers, as the first call may take another route than the later ones, and the first's seconds."""
    original.restore()
    with trial.context():
        first = trial.run()
        return [first.answer(), trial.run().answer()], first.seconds


class _Timed(Contestant):
    """A way in the race. Its clock runs only inside the user's call, and a failure ends only its own part."""

    def __init__(self, trial: Trial, row: Row, original: Original) -> None:
        def step() -> None:
            self._spent += trial.run().seconds

        super().__init__(step, trial.context, clock=lambda: self._spent)
        self._spent, self._row, self._random = 0.0, row, original.random

    def sample(self, seconds: float | None = None) -> float:
        self._random.restore()  # A random transform then does the same work in each way.
        with nullcontext() if self._row.way == STOCK else _failing_as(self._row):
            if not self._row.reason.startswith("failed"):
                return super().sample(seconds)
        return math.inf


@contextmanager
def _failing_as(row: Row) -> Iterator[None]:
    try:
        yield
    except ways.Unsuited as why:
        row.reason = f"not tried: {why}"
    except answers.Mismatch as why:
        row.difference, row.reason = why.size, f"another answer: {why}"
    except Exception as error:
        row.reason = f"failed: {type(error).__name__}: {first_line(error)}"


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
