import pytest

from dnnl_ops.bench import display
from dnnl_ops.bench.case import FORWARD, NCHW, TRAINING
from dnnl_ops.bench.results import Result, Row, summaries
from dnnl_ops.measure.timing import Timing

ROLES = {"stock": "stock", "us": "ours", "rival": "peer", "floor": "floor"}


def row(name, direction=FORWARD, **seconds):
    results = {who: Result(ROLES[who], time and Timing([time] * 3)) for who, time in seconds.items()}
    return Row(name, NCHW, direction, results)


def test_summaries_are_geometric_means_over_the_cases_that_ran():
    rows = [row("a", stock=16, us=1, rival=4, floor=0.5), row("b", stock=4, us=4, rival=None, floor=0.5)]
    found = {
        (s.contestant, s.over): (s.cases, s.geometric_mean, s.worst, s.worst_case) for s in summaries(rows)
    }
    assert found["us", "stock"] == (2, pytest.approx(4), 1, "b")
    assert found["rival", "stock"] == (1, pytest.approx(4), 4, "a")
    # The floor is no peer, and stock is the best where no peer ran.
    assert found["us", "best peer"] == (2, pytest.approx(2), 1, "b")


def test_lists_the_cases_slower_than_stock_beyond_the_allowance(capsys):
    display.show_slow(
        [
            row("within", stock=100e-6, us=134e-6),
            row("beyond", stock=100e-6, us=136e-6),
            row("training", TRAINING, stock=100e-6, us=164e-6),
        ]
    )
    assert capsys.readouterr().out.splitlines()[-1].endswith(": beyond (nchw)")
