from contextlib import contextmanager
from itertools import groupby

import pytest

from dnnl_ops.measure import timing
from dnnl_ops.measure.timing import Contestant, Effort, Timing, race


class Clock(list):
    """Moves only when a contestant says so, and keeps the order of those who did."""

    def __call__(self):
        return sum(seconds for _, seconds in self)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "SAMPLE_SECONDS", 1e-5)
    return Clock()


def test_contestants_take_turns_and_their_context_is_not_timed(clock):
    @contextmanager
    def slow_context():
        clock.append(("b", 100))
        yield

    contestants = {
        "a": Contestant(lambda: clock.append(("a", 1e-6)), clock=clock),
        "b": Contestant(lambda: clock.append(("b", 4e-6)), slow_context, clock=clock),
    }
    timings = race(contestants, Effort(rounds=6, seconds=1))
    assert timings["a"].samples == pytest.approx([1e-6] * 6)
    assert timings["b"].samples == pytest.approx([4e-6] * 6)
    assert len(list(groupby(name for name, _ in clock))) >= 6


def test_a_slow_contestant_runs_the_fewest_rounds(clock):
    timings = race(
        {"slow": Contestant(lambda: clock.append(("slow", 2)), clock=clock)}, Effort(rounds=9, seconds=1)
    )
    assert timings["slow"].samples == [2] * 3


def test_an_outlier_moves_neither_the_time_nor_the_spread():
    result = Timing([9, 10, 11, 8, 500])
    assert (result.seconds, result.spread) == (10, 0.1)
