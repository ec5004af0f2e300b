"""The page's charts: which results each shows, and what to set where there are none."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from feedrate import console
from feedrate.adapters.access import SHUFFLED
from feedrate.bench.cells import COLD, WARM, Cell, Row, copy_name, is_loose_files
from feedrate.bench.check.shuffling import LEAST_QUALITY
from feedrate.formats import format_names
from feedrate.plugins.registry import LOADER, named
from feedrate.report.diagnosis import Findings
from feedrate.report.page import drawing
from feedrate.report.page.drawing import BLUE, GREEN, GREY, INK, ORANGE, RED, Bar, Series
from feedrate.report.rankings import Ranking
from feedrate.report.summary import LIMITS, Summary
from feedrate.report.wording import pair

_COLOURS = {"torch": ORANGE, "dali": GREEN, "feedrate": BLUE, "yours": INK}
_SHAPES = "os^DvPX<>ph*d8"
_RATE, _LOG_RATE = "samples/s", "samples/s (logarithmic)"
_MOST_CLASSES = 12

Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str  # without an SVG, the setting that would give one
    svg: str = ""


def _shape(format: str) -> str:
    return dict(zip(format_names(), cycle(_SHAPES))).get(format, ".")


def _colour(loader: str) -> str:
    others = zip(named(LOADER), cycle((RED, "#CC79A7", GREY)))
    return (dict(others) | _COLOURS).get(loader, GREY)


def _line(row: Row, points: Points, marked: bool) -> Series:
    colour, shape = _colour(row["loader"]), _shape(row["format"])
    return Series(pair(row), points, colour, shape if marked else "", "-")


def _one_per_loader(rows: Summary, chosen: str | None) -> Summary:
    """One cell of each loader: the recommended one, or else its fastest."""
    ordered = sorted(rows, key=lambda row: (row["cell"] != chosen, -row["samples_per_s"]))
    return [next(r for r in ordered if r["loader"] == n) for n in _loaders(ordered)]


def _loaders(rows: Summary) -> list[str]:
    return [*dict.fromkeys(row["loader"] for row in rows)]


def _differing_in(summary: Summary, row: Row, *varied: str) -> Summary:
    """The cells with a rate that differ from `row` in nothing but `varied`."""
    same = [name for name in Cell.__dataclass_fields__ if name not in varied]
    return [r for r in summary if r["status"] == "ok" and all(r[n] == row[n] for n in same)]


def ranking(ranked: Ranking, chosen: str | None, target: float | None) -> Chart:
    title, work = "Speed by format + loader", f"{ranked.title}, on {ranked.first['storage']}."
    if not (rows := ranked.passed):
        return Chart(title, f"{work} No cell has a rate: the rankings say why.")
    bars = [
        Bar(
            pair(row),
            row["samples_per_s"],
            f"{row['samples_per_s']:,.0f}",
            _colour(row["loader"]),
            (row["ci_low"], row["ci_high"]) if row["ci_low"] else None,
            row["cell"] == chosen,
        )
        for row in rows
    ]
    caption = f"{work} Longer is faster"
    caption += ", and bold is recommended." if any(bar.bold for bar in bars) else "."
    if any(map(is_loose_files, rows)):
        caption += " “files” are loose files."
    if any(bar.interval for bar in bars):
        caption += " Black lines are 95% intervals."
    else:
        caption += " For intervals, use preset=standard."
    mark = (f"your target: {target:,.0f}", target) if target and rows[0]["decides"] else None
    return Chart(title, caption, drawing.bars(bars, _RATE, mark))


def ceilings(ranked: Ranking, chosen: str | None) -> Chart:
    title = f"Each cell against its ceilings {ranked.where}"
    rows = ranked.passed

    def points(key: str) -> Points:
        return [(row[key], line) for line, row in enumerate(rows) if row[key]]

    styles = zip(LIMITS, cycle((BLUE, ORANGE, GREY, RED, GREEN)), cycle("sv^DP"))
    limits = [Series(n, points(f"{n}_per_s"), c, mark, hollow=True) for n, c, mark in styles]
    if not (limits := [series for series in limits if series.points]):
        return Chart(title, "No ceiling was measured. diagnose=true measures them.")
    names = [Bar(pair(r), 0, r["bottleneck"] or "", bold=r["cell"] == chosen) for r in rows]
    series = [Series("delivered", points("samples_per_s"), INK, "o"), *limits]
    caption = (
        "A black dot is what the cell delivered, and a hollow mark what one stage allows alone. "
        "The bottleneck is named on the right."
    )
    if any(rate < rows[int(line)]["samples_per_s"] for one in limits for rate, line in one.points):
        caption += " Stages were timed apart, so noise can put a dot past a mark."
    return Chart(title, caption, drawing.dots(names, series, _LOG_RATE))


def cold_and_warm(summary: Summary) -> Iterator[Chart]:
    tuned = any(row["tuned"] for row in summary)
    rows = [r for r in summary if r["status"] == "ok" and r["tuned"] == tuned and not r["sweep"]]
    pairs_of = ((r, _differing_in(rows, r, "cache")) for r in rows if r["cache"] != WARM)
    both = [(row, other) for row, others in pairs_of for other in others if other["cache"] == WARM]

    def nearness(row: Row) -> tuple[bool, str, int]:  # to training
        return row["access"] == SHUFFLED, row["access"], row["world_size"]

    if not both:
        yield Chart("Cold against warm", "No cell has both rates. workloads=raw,train times both.")
    found: dict[str, list[tuple[Row, Row]]] = {}
    nearest = max((nearness(row) for row, _ in both), default=None)
    for row, other in (two for two in both if nearness(two[0]) == nearest):
        found.setdefault(f"({row['workload']}, on {row['storage']})", []).append((row, other))
    for where, pairs in found.items():
        pairs.sort(key=lambda rows: -rows[0]["samples_per_s"])
        cold, warm = ([row["samples_per_s"] for row in side] for side in zip(*pairs, strict=True))
        notes = (" / ".join(map(drawing.short_number, two)) for two in zip(cold, warm, strict=True))
        names = [Bar(pair(row), 0, note) for (row, _), note in zip(pairs, notes, strict=True)]
        proven = all(row["cache"] == COLD for row, _ in pairs)
        series = [
            Series("cold" if proven else "cold, not proven", _numbered(cold), BLUE, "o"),
            Series("warm", _numbered(warm), RED, "s", hollow=True),
        ]
        caption = "Cold is a first epoch, read from the storage. Warm is read from memory."
        yield Chart(f"Cold against warm {where}", caption, drawing.dots(names, series, _LOG_RATE))


def _numbered(values: list[float]) -> Points:
    return [(value, line) for line, value in enumerate(values)]


def _scaling(title: str, axis: str, points: list[tuple[Row, Points]], caption: str) -> list[Chart]:
    lines = [_line(row, sorted(values), marked=True) for row, values in points if len(values) > 1]
    lines = [replace(line, line=dash) for line, dash in zip(lines, cycle(("-", "--", ":")))]
    return [Chart(title, caption, drawing.plot(lines, axis, _RATE))] if lines else []


def scaling(summary: Summary, main: Summary, chosen: str | None, found: Findings) -> list[Chart]:
    def swept(row: Row) -> Points:
        sweep = (r for r in _differing_in(summary, row, "sweep") if r["sweep"])
        values = ((*r["sweep"].split("="), r["samples_per_s"]) for r in sweep)
        return [(int(value), rate) for name, value, rate in values if name == "workers"]

    def by_ranks(row: Row) -> Points:
        others = _differing_in(summary, row, "world_size", "nodes")
        return [(r["world_size"], r["samples_per_s"]) for r in others]

    by_cores: list[tuple[Row, Points]] = [
        (row, [(cores, rate) for cores, _, rate in found.scaling[row["cell"]]])
        for row in main
        if row["cell"] in found.scaling
    ]
    best, title = _one_per_loader(main, chosen), "Scaling with workers"
    flat = "Where a line flattens, more do not help."
    caption = f"One loader, held to that many cores, with workers or threads to match. {flat}"
    workers = _scaling("Scaling with cores and workers", "cores", by_cores, caption)
    caption = f"One format for each loader. {flat}"
    workers += _scaling(title, "workers or threads", [(r, swept(r)) for r in best], caption)
    hint = 'It needs diagnose=true on two cores or more, or sweep="{workers: [1, 2, 4]}".'
    workers = workers or [Chart(title, hint)]
    title, caption = "Scaling with ranks", "The total of all ranks, in one format for each loader."
    ranks = _scaling(title, "ranks", [(row, by_ranks(row)) for row in best], caption)
    return workers + (ranks or [Chart(title, "It needs several values, as in world_size=1,2,8.")])


def _waits(title: str, caption: str, waits: list[tuple[Row, list[float]]], hint: str) -> Chart:
    lines = [_line(r, [*enumerate(values, 1)], len(values) < 30) for r, values in waits if values]
    if not lines:
        return Chart(title, hint)
    return Chart(title, caption, drawing.strips(lines, "batch, in order of arrival", "wait, ms"))


def waits(main: Summary, chosen: str | None, by_cell: dict[str, list[float]]) -> Chart:
    shown = _one_per_loader([row for row in main if by_cell.get(row["cell"])], chosen)
    caption = "For a consumer that never pauses. Spikes show that batches come in bursts."
    hint = "These trials kept no waits. Measure again, with -R bench_<format>."
    return _waits("Batch waits over time", caption, [(r, by_cell[r["cell"]]) for r in shown], hint)


def paced(summary: Summary, chosen: str | None, found: Findings) -> Chart:
    by_cell = {one.cell: one.waits_ms for one in found.paced}
    shown = _one_per_loader([row for row in summary if row["cell"] in by_cell], chosen)
    caption = "For a consumer at your target rate. Whatever is above zero is time that a GPU idles."
    hint = (
        "It needs target_rate, the samples a second that your model takes, diagnose=true, and a "
        "workload that decodes every field."
    )
    return _waits("Waits at your pace", caption, [(r, by_cell[r["cell"]]) for r in shown], hint)


def shuffling(summary: Summary, main: Summary) -> Chart:
    title = "Shuffle quality against speed"
    varied = ("format", "variant", "images", "loader")
    alike = _differing_in(summary, main[0], *varied) if main else []
    if not (rows := [row for row in alike if row["shuffle_quality"] is not None]):
        return Chart(title, "No shuffle was scored. It needs access=shuffled, and several batches.")
    top = max(row["samples_per_s"] for row in rows)
    series = [Series(name, [], _colour(name), line="-") for name in _loaders(rows)]
    series += [Series(row["format"], [], GREY, _shape(row["format"]), hollow=True) for row in rows]
    series.append(Series("least allowed", [(LEAST_QUALITY, 0), (LEAST_QUALITY, top)], line="--"))
    series.append(Series("", [(1.0, 0)]))  # unseen, so that the axis ends at 1
    for row in rows:
        point = [(float(row["shuffle_quality"]), row["samples_per_s"])]
        series.append(Series("", point, _colour(row["loader"]), _shape(row["format"]), hollow=True))
    caption = (
        "1 is a full shuffle, and 0 the same batches again, so the best are at the top right. "
        "Colour is the loader, and shape the format."
    )
    if len(rows) < len(alike):
        caption += f" Only {len(rows)} of {len(alike)} cells had enough batches for a score."
    return Chart(title, caption, drawing.plot(series, "shuffle quality", _RATE))


def costs(facts: dict[str, Any]) -> list[Chart]:
    copies = [copy for copy in facts["copies"] if "write_s" in copy and not copy["in_place"]]
    if not (copies := [copy for copy in copies if "stage_s" not in copy]):
        return [Chart("Size and conversion time", "Nothing was converted. Add to formats.")]
    several = len({copy["storage"] for copy in copies}) > 1
    names = [copy_name(copy) + (f" ({copy['storage']})" if several else "") for copy in copies]
    sizes, times = [], []
    for name, copy in zip(names, copies, strict=True):
        seconds = copy["write_s"] + copy["index_s"]
        sizes.append(Bar(name, copy["disk_bytes"], console.size(copy["disk_bytes"])))
        times.append(Bar(name, seconds, console.duration(seconds)))
    whole = f"The samples themselves take {console.size(facts['bytes'])}."
    return [
        Chart("Size on disk", whole, drawing.bars(sizes)),
        Chart("Conversion time", "To write and index each copy.", drawing.bars(times)),
    ]


def contents(overview: dict[str, Any], noun: str) -> Iterator[Chart]:
    if (sizes := overview.get("sizes")) and sizes["largest"] > 1.05 * sizes["smallest"]:
        drawn = drawing.histogram(sizes["edges"], sizes["counts"], "bytes", f"{noun}s")
        yield Chart("Sizes", f"How many {noun}s have each size, as stored.", drawn)
    if classes := overview.get("classes"):
        shown = classes["largest"][:_MOST_CLASSES]
        some = len(shown) < classes["total"]
        caption = f"The {len(shown)} largest of {classes['total']:,}." if some else ""
        bars = [Bar(name, count, f"{count:,}") for name, count in shown]
        yield Chart(f"{noun.capitalize()}s in each class", caption, drawing.bars(bars))
