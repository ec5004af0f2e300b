"""Kinds of chart, as inline SVG. All have one width, at which they can be read on a phone.

Margins are worked out here, as matplotlib's own layout would draw each figure several times.
"""

import io
import math
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from feedrate.report.wording import printable

# From Okabe and Ito's palette. Colour-blind readers can tell them apart.
BLUE, ORANGE, GREEN, RED, GREY, INK = "#0072B2 #E69F00 #009E73 #D55E00 #7a8794 #1c232b".split()

_WIDTH, _FONT, _LINE, _AXIS, _PLOT, _LONGEST = 370, 10, 14, 32, 170, 135  # in points
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "feedrate",
    "text.parse_math": False,
    "font.size": _FONT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e4e7ea",
    "ytick.major.size": 0,
    "xtick.major.size": 0,
}


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    note: str
    colour: str = GREY
    interval: tuple[float, float] | None = None
    bold: bool = False


@dataclass(frozen=True)
class Series:
    name: str  # for the legend, which leaves out an empty one
    points: Sequence[tuple[float, float]]
    colour: str = INK
    marker: str = ""
    line: str = ""
    hollow: bool = False

    @property
    def style(self) -> dict[str, Any]:
        face = "none" if self.hollow else self.colour
        lines = {"linestyle": self.line or "none", "linewidth": 1.3, "markeredgewidth": 1.3}
        return lines | {"color": self.colour, "marker": self.marker, "markerfacecolor": face}


def short_number(value: float, _: object = None) -> str:
    factor, unit = (1e6, "M") if value >= 999_500 else (1e3, "k") if value >= 999.5 else (1, "")
    return f"{value / factor:.3g}{unit}"


def _width(text: str) -> float:
    """A guess, as the browser chooses the font."""
    wide = (c in "MWmw@" or unicodedata.east_asian_width(c) in "WF" for c in text)
    return _FONT * sum(1 if is_wide else 0.58 for is_wide in wide)


def _shortened(name: str) -> str:
    """Cut in the middle, since names often differ only at one end."""
    shown = name = printable(name)
    keep = 20
    while _width(shown) > _LONGEST:
        shown, keep = f"{name[:keep]}…{name[-keep:]}", keep - 1
    return shown


@contextmanager
def _styled() -> Iterator[None]:
    # The browser has the glyphs that matplotlib's font lacks.
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def _canvas(
    height: float, left: float, right: float, label: str, legend: Sequence[Series] = ()
) -> Axes:
    """Axes of that height, in a figure of their own."""
    named = {series.name: series for series in legend if series.name}
    names = [*map(_shortened, named)]
    columns = int(_WIDTH // (max(map(_width, names), default=0) + 34))
    top, bottom = 8 + _LINE * math.ceil(len(names) / columns), _AXIS if label else 8
    total = top + height + bottom
    figure = Figure(figsize=(_WIDTH / 72, total / 72))
    box = (left / _WIDTH, bottom / total, 1 - (left + right) / _WIDTH, height / total)
    axes = figure.add_axes(box, xlabel=label)
    if names:
        handles = [Line2D([], [], **series.style) for series in named.values()]
        tight = {"borderpad": 0, "borderaxespad": 0.1, "columnspacing": 1, "handlelength": 1.6}
        figure.legend(handles, names, loc="upper left", ncols=columns, frameon=False, **tight)
    return axes


def _inline_svg(axes: Axes) -> str:
    file, nothing = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    cast(Figure, axes.figure).savefig(file, format="svg", metadata=nothing)
    return "<svg" + file.getvalue().partition("<svg")[2]


def _ticks(axis: Any, log: bool = False, whole: bool = False) -> None:
    low, high = axis.get_view_interval()
    if log:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,), numticks=8))
    else:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(short_number))
    axis.grid(visible=True)


def _plot(axes: Axes, series: Sequence[Series]) -> None:
    for one in (one for one in series if one.points):
        axes.plot(*zip(*one.points, strict=True), clip_on=False, **one.style)


def _rows(rows: Sequence[Bar], label: str, legend: Sequence[Series]) -> Axes:
    """A line for each, with its name on the left and its note on the right."""
    names = [_shortened(row.name) for row in rows]
    left = 8 + max(
        _width(name) * (1.1 if r.bold else 1) for name, r in zip(names, rows, strict=True)
    )
    right = 14 + max(_width(row.note) * (1.1 if row.bold else 1) for row in rows)
    axes = _canvas(_LINE * len(rows), left, right, label, legend)
    axes.set(yticks=[], ylim=(len(rows) - 0.5, -0.5))
    edge = axes.get_yaxis_transform()
    for line, (name, row) in enumerate(zip(names, rows, strict=True)):
        style: Any = {"transform": edge, "va": "center_baseline"}
        style["weight"] = "bold" if row.bold else "normal"
        axes.text(-0.02, line, name, ha="right", **style)
        axes.text(1.03, line, row.note, **style)
        if row.bold:
            axes.axhspan(line - 0.5, line + 0.5, color="#dcebf6", linewidth=0, zorder=0)
    return axes


@_styled()
def bars(rows: Sequence[Bar], label: str = "", mark: tuple[str, float] | None = None) -> str:
    """Without a label it has no axis. `mark` names a value, and draws a line there."""
    ends = (-0.5, len(rows) - 0.5)
    lines = [Series(mark[0], [(mark[1], end) for end in ends], line="--")] if mark else []
    axes = _rows(rows, label, lines)
    values = [row.value for row in rows]
    axes.barh(range(len(rows)), values, 0.7, color=[row.colour for row in rows])
    spans = [(line, *row.interval) for line, row in enumerate(rows) if row.interval]
    if spans:
        axes.hlines(*zip(*spans, strict=True), color=INK, linewidth=1.2)
    _plot(axes, lines)
    # One wild interval must not flatten the bars.
    reach = min(max((high for *_, high in spans), default=0), 1.3 * max(values))
    axes.set_xlim(0, 1.02 * max(*values, reach, mark[1] if mark else 0) or 1)
    if label:
        _ticks(axes.xaxis)
    else:
        axes.xaxis.set_visible(False)
        axes.spines["bottom"].set_visible(False)
    return _inline_svg(axes)


@_styled()
def dots(rows: Sequence[Bar], series: Sequence[Series], label: str) -> str:
    """On a logarithmic axis. A point is a value and the number of its row."""
    axes = _rows(rows, label, series)
    values = [value for one in series for value, _ in one.points]
    axes.set(xscale="log", xlim=(min(values) / 1.3, max(values) * 1.3))
    axes.hlines(range(len(rows)), *axes.get_xlim(), color="#e4e7ea", linewidth=0.8, zorder=1)
    _plot(axes, series)
    _ticks(axes.xaxis, log=True)
    return _inline_svg(axes)


def _scales(axes: Axes, series: Sequence[Series], y: str) -> None:
    across, up = zip(*(point for one in series for point in one.points), strict=True)
    room = 0.04 * (max(across) - min(across)) or 1
    axes.set(ylabel=y, ylim=(0, 1.06 * max(up) or 1), xlim=(min(across) - room, max(across) + room))
    _ticks(axes.xaxis, whole=all(isinstance(value, int) for value in across))
    _ticks(axes.yaxis)


@_styled()
def plot(series: Sequence[Series], x: str, y: str) -> str:
    axes = _canvas(_PLOT, 50, 12, x, series)
    _plot(axes, series)
    _scales(axes, series, y)
    return _inline_svg(axes)


@_styled()
def strips(series: Sequence[Series], x: str, y: str) -> str:
    """One below the other on the same scales, for lines that would hide each other."""
    drawn = ""
    for one in series:
        last = one is series[-1]
        axes = _canvas(_PLOT / max(len(series), 1.5) - 8, 50, 12, x if last else "", [one])
        _plot(axes, [one])
        _scales(axes, series, y)
        axes.tick_params(labelbottom=last)
        drawn += _inline_svg(axes)
    return drawn


@_styled()
def histogram(edges: Sequence[float], counts: Sequence[int], x: str, y: str) -> str:
    axes = _canvas(0.8 * _PLOT, 50, 20, x)
    edges = [max(edge, 0.5) for edge in edges]
    axes.stairs(counts, edges, fill=True, color=GREY)
    axes.set(ylabel=y)
    if wide := edges[-1] > 3 * edges[0]:
        axes.set_xscale("log")
    _ticks(axes.xaxis, wide)
    _ticks(axes.yaxis, whole=True)
    return _inline_svg(axes)
