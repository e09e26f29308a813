"""One case from start to end: set each contestant up, check its result, then time those that passed."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, NamedTuple

import dnnl_ops
from dnnl_ops.bench.results import Figures, Result, Role
from dnnl_ops.measure.answers import Mismatch
from dnnl_ops.measure.text import first_line
from dnnl_ops.measure.timing import Contestant, Effort, race


class CannotRun(Exception):
    """A contestant has no way to run a case."""


class Entry(NamedTuple):
    role: Role
    prepare: Callable[..., Contestant]  # sets the contestant up for a case
    option: str = ""  # The option that adds it to a run, unless `--contestant` names it.

    @property
    def is_lossy(self) -> bool:
        return self.option == "lossy"


Lineup = Mapping[str, Entry]
# Raises Mismatch for a wrong result. For one of lower precision, it says how accurate that is.
Check = Callable[[Entry, Any], Figures | None]


def hold(lineup: Lineup, case: tuple[Any, ...], check: Check, effort: Effort) -> dict[str, Result]:
    """Race the contestants whose result passes the check. A failure of ours is marked `wrong`."""
    results, ready = {}, {}
    for name, entry in lineup.items():
        result = results[name] = Result(entry.role, lossy=entry.is_lossy)
        try:
            start = perf_counter()
            contestant = entry.prepare(*case)
            with dnnl_ops.record() as report:
                answer = contestant.result()
            result.first_call = perf_counter() - start
            if entry.role == "ours":
                result.engine = "+".join(dict.fromkeys(row.engine for row in report.rows)) or "stock"
                reasons = (row.reason for row in report.rows if row.engine == "stock" and row.reason)
                result.note = "; ".join(dict.fromkeys(reasons)) or None
            result.figures = check(entry, answer) or {}
            ready[name] = contestant
        except CannotRun as reason:
            result.note = str(reason)
        except Exception as error:  # Each peer has exception types of its own.
            kind = "wrong result" if isinstance(error, Mismatch) else type(error).__name__
            result.note, result.wrong = f"{kind}: {first_line(error)}", entry.role == "ours"
    for name, timing in race(ready, effort).items():
        results[name].timing = timing
    return results
