"""The comparison as a picture: each contestant's speed-up over stock, case by case."""

import io
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import Any

from dnnl_ops.bench import BenchError
from dnnl_ops.bench.results import STOCK, Row, groups, roles, summarise
from dnnl_ops.measure.text import plain

FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
LABEL_LENGTH = 48
# Ours are filled and warm, peers hollow and cool; the shapes tell them apart without colour.
COLOURS = {
    "ours": ["#d55e00", "#e69f00", "#cc79a7", "#882255", "#661100"],
    "peer": ["#0072b2", "#009e73", "#56b4e9", "#332288", "#999933", "#44aa99"],
    "floor": ["#555555"],
}
MARKERS = {"ours": "oDsP*X", "peer": "^vs<>Dp", "floor": "|"}


def require_drawable(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise BenchError(f"cannot draw {path}: the name must end in one of {', '.join(FORMATS)}")
    if find_spec("matplotlib") is None:
        raise BenchError("--plot needs matplotlib: install the `bench` extra")


def draw(rows: list[Row], title: str, suffix: str) -> bytes:
    """A panel for each layout, direction and family, in the format that a file name's `suffix` stands for."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels = groups(rows)
    heights = [len(group) + 4 for group in panels.values()]
    with rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}):
        figure = Figure(figsize=(9, 1.2 + 0.22 * sum(heights)), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for axes, (key, group) in zip(grid.flat, panels.items(), strict=True):
            _draw_panel(axes, group)
            axes.set_title(plain(", ".join(filter(None, key)), 2 * LABEL_LENGTH), loc="left")
        figure.suptitle(plain(title, 3 * LABEL_LENGTH))
        # Not every contestant runs every family.
        marks = {line.get_label(): line for axes in grid.flat for line in axes.lines}
        figure.legend(marks.values(), map(_label, marks), loc="outside lower center", ncols=6)
        picture = io.BytesIO()
        figure.savefig(picture, format=suffix[1:].lower(), dpi=130)
    return picture.getvalue()


def _label(name: str) -> str:
    return plain(name, LABEL_LENGTH)


def _draw_panel(axes: Any, rows: list[Row]) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    styles = {role: zip(cycle(COLOURS[role]), cycle(MARKERS[role])) for role in COLOURS}
    positions = range(len(rows) + 1)
    for name, role in roles(rows).items():
        if name == STOCK:
            continue
        colour, marker = next(styles[role])
        if summary := summarise(rows, name):
            speedups = [summary.geometric_mean, *(row.speedup(name) or float("nan") for row in rows)]
            fill, layer = (colour, 3) if role == "ours" else ("none", 2)
            axes.plot(speedups, positions, marker, color=colour, mfc=fill, zorder=layer, label=name)
    axes.axvline(1, color="black", linewidth=0.8, label=STOCK)
    axes.axhspan(-0.5, 0.5, color="#eeeeee", zorder=0)
    axes.set_yticks(positions, ["geometric mean", *(_label(row.name) for row in rows)])
    axes.set_ylim(len(rows) + 0.5, -0.5)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1, 3)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("speed-up over stock (further right is faster)")
    axes.grid(color="#dddddd", linewidth=0.5)
