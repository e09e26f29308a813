"""One case from start to end: set each contestant up, check its result, then time those that passed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dnnl_ops
from dnnl_ops.bench.check import Mismatch
from dnnl_ops.bench.results import Result, Role
from dnnl_ops.bench.timing import QUICK, Contestant, Effort, race


class CannotRun(Exception):
    """A contestant has no way to run a case."""


@dataclass(frozen=True)
class Entrant:
    role: Role
    prepare: Callable[[], Contestant]
    check: Callable[[Any], None] = lambda result: None
    """Raises `Mismatch` for a wrong result."""


def hold(entrants: dict[str, Entrant], effort: Effort = QUICK) -> dict[str, Result]:
    """Race the entrants whose result passes its check. A failure of ours is marked `wrong`."""
    results = {name: Result(entrant.role) for name, entrant in entrants.items()}
    ready = {}
    for name, entrant in entrants.items():
        try:
            ready[name] = _qualify(entrant, results[name])
        except CannotRun as reason:
            results[name].note = str(reason)
        except Exception as error:  # Each peer has exception types of its own.
            kind = "wrong result" if isinstance(error, Mismatch) else type(error).__name__
            results[name].note = f"{kind}: {first_line(error)}"
            results[name].wrong = entrant.role == "ours"
    for name, timing in race(ready, effort).items():
        results[name].timing = timing
    return results


def _qualify(entrant: Entrant, result: Result) -> Contestant:
    contestant = entrant.prepare()
    with dnnl_ops.record() as report:
        answer = contestant.result()
    if entrant.role == "ours":
        result.engine = "+".join(dict.fromkeys(row.engine for row in report.rows)) or "stock"
        reasons = (row.reason for row in report.rows if row.engine == "stock" and row.reason)
        result.note = "; ".join(dict.fromkeys(reasons)) or None
    entrant.check(answer)
    return contestant


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
