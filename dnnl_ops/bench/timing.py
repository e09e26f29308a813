"""Time several ways of doing one thing, in turns, so that a change in the machine's load meets them all."""

import gc
import random
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import repeat
from typing import Any

MIN_ROUNDS = 3
SAMPLE_SECONDS = 0.008


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: float
    """A contestant whose samples add up to this sits out the rounds after `MIN_ROUNDS`."""


QUICK, THOROUGH = Effort(9, 0.25), Effort(25, 1.5)


@dataclass
class Contestant:
    """A step to time, and the state that it runs in. Entering that state is not timed."""

    step: Callable[[], Any]
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    own_threads: bool = False
    """Whether it runs on threads other than torch's, which compete with those while either spin."""
    finish: Callable[[Any], Any] = lambda result: result
    """Turns the step's result into stock's form for the check. Not timed."""
    clock: Callable[[], float] = time.perf_counter

    def result(self) -> Any:
        with self.context():
            return self.finish(self.step())

    def sample(self, calls: int, warm_up: int = 0) -> float:
        """The mean seconds of `calls` steps in a row."""
        step = self.step
        if self.own_threads:
            wait_for_idle_threads()
        with self.context():
            for _ in repeat(None, warm_up):
                step()
            start = self.clock()
            for _ in repeat(None, calls):
                step()
            seconds = self.clock() - start
        if self.own_threads:
            wait_for_idle_threads()
        return seconds / calls


@dataclass(frozen=True)
class Timing:
    samples: list[float]

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a share of the median."""
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / 2 / self.seconds


def wait_for_idle_threads() -> None:
    """Return once this process's thread pools have stopped spinning, or after 0.3 s if they never do."""
    pause = 0.01  # The kernel may add up other threads' time only once a tick.
    for _ in range(30):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 5:
            return


def race(contestants: dict[str, Contestant], effort: Effort = QUICK) -> dict[str, Timing]:
    """Time contestants that have each run once already."""
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    # A collection that falls into one sample would be charged to one contestant.
    collecting = gc.isenabled()
    gc.disable()
    try:
        estimates = {name: contestant.sample(1) for name, contestant in contestants.items()}
        for turn in range(effort.rounds):
            # A new order each round, so that nobody always inherits the same contestant's caches.
            for name in random.Random(turn).sample(list(contestants), len(contestants)):
                if turn >= MIN_ROUNDS and sum(samples[name]) > effort.seconds:
                    continue
                fastest = min([estimates[name], *samples[name]])
                calls = max(1, round(SAMPLE_SECONDS / fastest))
                # Brings back the caches and threads that the contestant before has taken.
                warm_up = calls if fastest < 4 * SAMPLE_SECONDS else 0
                samples[name].append(contestants[name].sample(calls, warm_up))
    finally:
        if collecting:
            gc.enable()
    return {name: Timing(seconds) for name, seconds in samples.items()}
