"""Charts as inline SVG."""

import io
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from feedrate import console
from feedrate.bench.cells import copy_name
from feedrate.formats import ALL_FORMATS
from feedrate.loaders import LOADERS
from feedrate.report.summary import Summary

# From Okabe and Ito's palette, which holds up under colour blindness.
_COLOURS = {"torch": "#E69F00", "dali": "#009E73", "feedrate": "#0072B2"}
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
}


def _svg(figure: Figure, salt: str) -> str:
    file = io.StringIO()
    with mpl.rc_context({"svg.hashsalt": salt}):
        nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=nothing)
    return "<svg" + file.getvalue().partition("<svg")[2]


@mpl.rc_context(_STYLE)
def ranking_chart(rows: Summary) -> str:
    """A group of bars for each format, with a whisker for the 95% interval."""
    rows = [row for row in rows if row["status"] == "ok"]
    if not rows:
        return ""
    in_order = sorted(rows, key=lambda row: ([*ALL_FORMATS].index(row["format"]), copy_name(row)))
    formats = [*dict.fromkeys(map(copy_name, in_order))]
    loaders = [name for name in LOADERS if any(row["loader"] == name for row in rows)]
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes, width = figure.subplots(), 0.84 / len(loaders)
    top = 1.35 * max(row["samples_per_s"] for row in rows)
    for slot, loader in enumerate(loaders):
        own = [row for row in rows if row["loader"] == loader]
        places = [formats.index(copy_name(r)) + (slot + 0.5) * width - 0.42 for r in own]
        rates = [row["samples_per_s"] for row in own]
        axes.bar(places, rates, 0.92 * width, color=_COLOURS[loader], label=loader)
        for place, rate, row in zip(places, rates, own, strict=True):
            high = min(row["ci_high"] or rate, 0.93 * top)
            if row["ci_low"]:
                axes.vlines(place, row["ci_low"], high, color="#222222", linewidth=1)
            text = f"{rate / 1000:.{int(rate < 9950)}f}k" if rate >= 999.5 else f"{rate:.0f}"
            # At the foot of the bar, where it cannot be taken for the whisker's value.
            inside = (row["ci_low"] or rate) > 0.09 * top
            colour = "white" if inside and loader != "torch" else "black"
            height = 0.01 * top + (0 if inside else high)
            axes.text(place, height, text, ha="center", va="bottom", fontsize=8.5, color=colour)
    axes.set_xticks(range(len(formats)), [name.replace("-", "\n", 1) for name in formats])
    axes.set(ylabel="samples/s (higher is better)", ylim=(0, top))
    axes.set_xlim(-0.6, max(len(formats), 3) - 0.4)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.grid(axis="y", color="#e4e4e4")
    figure.legend(loc="outside upper right", ncols=len(loaders), frameon=False)
    return _svg(figure, rows[0]["ranking"])


@mpl.rc_context(_STYLE)
def conversion_chart(copies: list[dict[str, Any]]) -> str:
    copies = [copy for copy in copies if "write_s" in copy and not copy["in_place"]]
    copies = [copy for copy in copies if "stage_s" not in copy]
    if not copies:
        return ""
    several = len({copy["storage"] for copy in copies}) > 1
    names = [copy_name(copy) + f" ({copy['storage']})" * several for copy in copies]
    figure = Figure(figsize=(9, 0.7 + 0.32 * len(copies)), layout="constrained")
    panels = (
        ("Conversion time", [c["write_s"] + c["index_s"] for c in copies], console.duration),
        ("Size on disk", [c["disk_bytes"] for c in copies], console.size),
    )
    for axes, (title, values, show) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.bar_label(axes.barh(names, values, color="#7a8794"), [*map(show, values)], padding=4)
        axes.set(xticks=[], xlim=(0, 1.25 * max(values)))
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines["bottom"].set_visible(False)
        axes.invert_yaxis()
    return _svg(figure, "conversion")
