"""What `compare` returns, and how it reads."""

import textwrap
from dataclasses import dataclass, field

from dnnl_ops.measure.text import duration, plain, times

STOCK = "stock"
LOSSY = ("bfloat16", "int8")
# What a way must gain to be worth a change to the user's program.
MARGIN = 1.05
OPS_NAMED, SMALLEST_SHARE = 5, 0.02


@dataclass
class Row:
    way: str
    seconds: float | None = None
    """The median time of a warm call, or None where `reason` says why there is none."""
    first_call: float | None = None
    """The seconds of the first call, with any capture or compilation."""
    difference: float | None = None
    """From stock's answer, as a share of its largest value."""
    reason: str = ""
    """Why it cannot be the best. Only a lossy way can have both this and a time."""


@dataclass
class Comparison:
    rows: list[Row] = field(repr=False)
    best: str
    """The fastest way that gives stock's answer and wins by more than the noise, or else "stock"."""
    code: str = field(repr=False)
    """What to write to use the best way."""
    _setting: str = field(repr=False)
    _shares: list[tuple[str, float]] = field(repr=False)

    def __str__(self) -> str:
        table = [["way", "time", "speed-up", "first call", "difference", ""], *map(self._cells, self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([way.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), reason]).rstrip()
            for way, *figures, reason in table
        ]
        return "\n".join([self._setting, *lines, "", self._advice()])

    def _speedup(self, row: Row) -> float | None:
        stock = self.rows[0].seconds
        return stock / row.seconds if stock and row.seconds else None

    def _cells(self, row: Row) -> list[str]:
        time, first = ("-" if value is None else duration(value) for value in (row.seconds, row.first_call))
        difference = "-" if row.difference is None else f"{row.difference:.0e}" if row.difference else "0"
        return [row.way, time, times(self._speedup(row)), first, difference, plain(row.reason, 240)]

    def _advice(self) -> str:
        if self.best != STOCK:
            speedup = next(self._speedup(row) for row in self.rows if row.way == self.best)
            caution = ", in less precision: check its accuracy on your own data" * (self.best in LOSSY)
            return (
                f"Fastest: {self.best}, {times(speedup)}{caution}. Use:\n{textwrap.indent(self.code, '    ')}"
            )
        verdict = "Nothing helps: no way beats stock by more than the noise."
        if ahead := [row.way for row in self.rows if (self._speedup(row) or 0) > MARGIN and not row.reason]:
            verdict += f"\nThe lead of {' and '.join(ahead)} was not steady: try again on an idle machine."
        return f"{verdict}\nThe time goes to {self._costliest_ops()}."

    def _costliest_ops(self) -> str:
        named = [(op, share) for op, share in self._shares[:OPS_NAMED] if share >= SMALLEST_SHARE]
        if not named:
            return "code outside torch's Python functions"
        ops = "".join(f"{plain(op, 60)} {share:.0%}, " for op, share in named)
        return f"{ops}and {1 - sum(share for _, share in named):.0%} to other ops and Python"
