"""Time several ways of doing one thing, in turns, so that a change in the machine's load meets them all."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import torch

SAMPLE_SECONDS = 0.008


class Effort(NamedTuple):
    rounds: int
    seconds: float  # A contestant whose samples add up to this sits out the rounds after the `fewest`.
    fewest: int = 3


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

    def sample(self, seconds: float | None = None) -> float:
        """The mean time of the steps that fill about `seconds`."""
        if self.own_threads:
            wait_for_idle_threads()
        collecting = gc.isenabled()
        gc.disable()  # A collection that falls into one sample would be charged to one contestant.
        try:
            with self.context():
                return self._mean(seconds or SAMPLE_SECONDS)
        finally:
            if collecting:
                gc.enable()
            if self.own_threads:
                wait_for_idle_threads()

    def _mean(self, seconds: float) -> float:
        """Short steps first run uncounted, to bring back the caches and threads that another has taken."""
        step, calls, began, start = self.step, 0, time.perf_counter(), self.clock()
        while not calls or time.perf_counter() < began + seconds:
            step()
            calls += 1
        if time.perf_counter() < began + 4 * seconds or calls > 1:
            start = self.clock()
            for _ in repeat(None, calls):
                step()
        return (self.clock() - start) / calls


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


def busy_clock() -> Callable[[], float]:
    """A clock for a busy machine: with one thread, CPU time leaves out what other processes take."""
    return time.process_time if torch.get_num_threads() == 1 else time.perf_counter


def wait_for_idle_threads() -> None:
    """Return once this process's thread pools have stopped spinning, or after 0.3 s if they never do."""
    pause = 0.01  # The kernel may add up other threads' time only once a tick.
    for _ in range(30):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 5:
            return


def race(
    contestants: Mapping[str, Contestant], effort: Effort, show: Callable[[float], None] = lambda done: None
) -> dict[str, Timing]:
    """Time contestants that have each run once already. Between rounds, `show` gets the share done."""
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    for turn in range(effort.rounds):
        show(turn / effort.rounds)
        # A new order each round, so that nobody always inherits the same contestant's caches.
        for name in random.Random(turn).sample(list(contestants), len(contestants)):
            if turn < effort.fewest or sum(samples[name]) <= effort.seconds:
                samples[name].append(contestants[name].sample())
    return {name: Timing(seconds) for name, seconds in samples.items()}


def fastest(candidates: list[Contestant]) -> Contestant:
    """Of several set-ups of one contestant, the one to enter."""
    return min(candidates, key=lambda candidate: min(candidate.sample() for _ in range(2)))
