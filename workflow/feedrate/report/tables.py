"""The tables of the page and of `report.md`, as plain text with a key to sort each entry by."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from feedrate import console
from feedrate.bench.cells import COLD, copy_name
from feedrate.formats import plugin_of
from feedrate.loaders.access import SHUFFLED
from feedrate.report.findings import LIMITS, Ceiling, Change, Paced
from feedrate.report.names import settings_text
from feedrate.report.sections import Ranking, Row, Sweep, remark
from feedrate.report.summary import Summary

NAME, NUMBER, TEXT, PROSE = "name", "number", "text", "prose"  # the last two may wrap

number = "{:,.0f}".format
percent = "{:.0%}".format
ratio = "{:.2f}×".format


@dataclass(frozen=True)
class Column:
    title: str
    value: Callable[[Row], Any]  # None where the row has none
    text: Callable[[Row], str]
    kind: str = NUMBER


@dataclass(frozen=True)
class Entry:
    text: str
    key: Any
    kind: str


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    lines: list[tuple[Row, list[Entry]]]


def _column(title: str, source: Any, show: Callable[[Any], str], kind: str = NUMBER) -> Column:
    """`source` is a function of the row, or a key, which results from older versions may lack."""
    value = source if callable(source) else methodcaller("get", source)
    return Column(title, value, lambda row: show(value(row)), kind)


def _words(title: str, source: Any, kind: str = NAME) -> Column:
    return _column(title, source, str, kind)


def _table(columns: Iterable[Column], rows: Summary) -> Table:
    """Without the columns that no row fills."""

    def entry(column: Column, row: Row) -> Entry:
        if (value := column.value(row)) in (None, ""):
            return Entry("–" * (column.kind == NUMBER), None, column.kind)
        return Entry(column.text(row), value, column.kind)

    kept = [c for c in columns if any(c.value(row) not in (None, "") for row in rows)]
    return Table(kept, [(row, [entry(column, row) for column in kept]) for row in rows])


def _wait(seconds: float) -> str:
    return f"{1000 * seconds:,.{0 if seconds >= 0.01 else 2}f}"


def _place(row: Row) -> str:
    return "† " * (row["place"] == 1 and not row["ties_with_fastest"]) + str(row["place"])


def _rate(row: Row) -> str:
    return "* " * bool(row["finalist"]) + number(row["samples_per_s"])


def _interval(row: Row) -> str:
    return f"{row['ci_low']:,.0f}–{row['ci_high']:,.0f}"


def _fault(row: Row) -> str:
    return "" if row["status"] == "ok" else f"{row['status']}: {row['reason']}"


def _spelt(title: str, key: str, text: Callable[[Row], str]) -> Column:
    return Column(title, methodcaller("get", key), text)


_PAIR = [_words("Format", copy_name), _words("Loader", "loader")]
_PLACE = _spelt("Place", "place", _place)
_RATE = _spelt("Samples/s", "samples_per_s", _rate)
_INTERVAL = _spelt("95% interval", "ci_low", _interval)
_SPEEDUP = _column("vs best files", "speedup_vs_files", ratio)
_SHUFFLE = _column("Shuffle quality", "shuffle_quality", "{:.2f}".format)
_CPU = _column("CPU ms a sample", "cpu_ms_per_sample", "{:.3g}".format)
# Rounded down, so that what misses the bar never seems to reach it.
_UTILISATION = _column("Utilisation", "utilisation", lambda share: f"{int(100 * share + 1e-9)}%")
_BOTTLENECK = _words("Bottleneck", "bottleneck")
_MEDIAN_WAIT = _column("Median wait, ms", "wait_p50_s", _wait)
_LONG_WAIT = _column("p99 wait, ms", "wait_p99_s", _wait)
_FROM_DEVICE = _column("Read from the device", "bytes_read", console.size)


def ranking_table(ranking: Ranking, partial: bool = False) -> Table:
    """`partial` says that a loader may pass over some fields, so what it read matters."""

    def usual(row: Row) -> Row:
        return ranking.defaults.get(row["cell"], {})

    def notes(row: Row) -> str:
        with_defaults = usual(row) and _fault(usual(row)) and f"with defaults: {_fault(usual(row))}"
        parts = (settings_text(row["settings"]), remark(row), with_defaults)
        return _fault(row) or "; ".join(part for part in parts if isinstance(part, str) and part)

    first = ranking.first
    columns = [_PLACE, *_PAIR, _RATE, _INTERVAL, _SPEEDUP]
    columns.append(_column("With defaults", lambda row: usual(row).get("samples_per_s"), number))
    columns += [_SHUFFLE] * (first["access"] == SHUFFLED)
    columns += [_column("Scaling efficiency", "scaling_efficiency", percent)]
    columns += [_FROM_DEVICE] * (partial and first["cache"] == COLD)
    columns += [_MEDIAN_WAIT, _LONG_WAIT] * ranking.requests
    columns += [_UTILISATION, _BOTTLENECK]
    return _table([*columns, _words("Settings and remarks", notes, PROSE)], ranking.rows)


def further_table(ranking: Ranking) -> Table:
    """What `ranking_table` leaves out."""

    def margin(row: Row) -> str:
        return f"{row['speedup_ci_low']:.2f}–{row['speedup_ci_high']:.2f}×"

    columns = [*_PAIR, _column("As timed", "timed_per_s", number)]
    columns.append(_spelt("vs files, 95% interval", "speedup_ci_low", margin))
    if ranking.first["world_size"] > 1:
        columns.append(_column("Slowest rank", "slowest_rank_per_s", number))
        columns.append(_column("Padding for equal steps", "padding", number))
    for epoch in ("first", "later") * ranking.remote:
        columns.append(_column(f"Requests, {epoch} epoch", f"{epoch}_epoch_requests", number))
        columns.append(_column(f"Read, {epoch} epoch", f"{epoch}_epoch_bytes", console.size))
    columns += [_LONG_WAIT] * (not ranking.requests)
    columns += [_CPU, _column("Peak memory", "peak_memory_bytes", console.size)]
    return _table(columns, [row for row in ranking.rows if row["status"] == "ok"])


def sweep_table(sweep: Sweep) -> Table:
    def result(row: Row) -> str:
        if row["status"] != "ok":
            return _fault(row)
        return number(row["samples_per_s"]) + (f" ({_interval(row)})" if row["ci_low"] else "")

    rows = [
        {"pair": pair} | {str(value): result(row) for value, row in line.items()}
        for pair, line in sweep.lines.items()
    ]
    values = (_words(str(value), str(value), PROSE) for value in sweep.values)
    return _table([_words("Format and loader", "pair"), *values], rows)


def _telling_apart(rows: Summary) -> list[Column]:
    """Of the columns that can tell cells apart, only those that do so here."""

    def how(row: Row) -> str:
        return row["sweep"] or ("tuned" if row["tuned"] else "untuned")

    work = [
        *(_words(key.capitalize(), key) for key in ("storage", "workload", "cache", "access")),
        _column("Ranks", "world_size", str),
        _column("Batch", "batch_size", str),
        _words("Settings", how),
    ]
    return [*_PAIR, *(column for column in work if len({*map(column.value, rows)}) > 1)]


def cell_table(summary: Summary) -> Table:
    rate = _column("Samples/s", "samples_per_s", number)
    results = [_words("Status", "status"), rate, _SPEEDUP, _CPU, _BOTTLENECK]
    return _table([*_telling_apart(summary), *results, _words("Reason", "reason", PROSE)], summary)


def copy_table(facts: dict[str, Any]) -> Table:
    several = len({copy["storage"] for copy in facts["copies"]}) > 1

    def described(copy: Row) -> Row:
        name = copy_name(copy) + " (lossy)" * bool(copy.get("lossy"))
        row = {"name": name + f" on {copy['storage']}" * several, "where": copy["folder"]}
        if "refused" in copy:
            return row | {"where": f"unsupported: {copy['refused']}"}
        if "stage_s" in copy:
            took = console.duration(copy["stage_s"])
            how = f"copied from {copy['folder']} in {took}, verified, and removed after its job"
            return row | {"where": how}
        stays = copy["in_place"]
        return row | {
            **{key: console.duration(copy[key]) for key in ("index_s", "verify_s")},
            "write": "in place" if stays else console.duration(copy["write_s"]),
            "speed": None if stays else f"{facts['records'] / copy['write_s']:,.0f} samples/s",
            "disk": "+" * stays + console.size(copy["disk_bytes"]),
            "shards": None
            if copy["format"] == "files" or plugin_of(copy["format"])
            else copy["shards"],
        }

    titles = {"write": "Write", "speed": "Write speed", "index_s": "Index", "verify_s": "Verify"}
    titles |= {"disk": "On disk", "shards": "Shards"}
    costs = (_words(title, key, NUMBER) for key, title in titles.items())
    columns = [_words("Format", "name"), *costs, _words("Folder", "where", PROSE)]
    return _table(columns, [*map(described, facts["copies"])])


def change_table(changes: list[Change]) -> Table:
    def gain(row: Row) -> str:
        low, high = row["gain_ci_low"], row["gain_ci_high"]
        return ratio(row["gain"]) + (f" ({low:.2f}–{high:.2f})" if low and high else "")

    columns = [
        _words("Change", lambda row: row["words"] + " (lossy)" * row["lossy"], TEXT),
        _spelt("Gain (95% interval)", "gain", gain),
        _column("Samples/s at that gain", "samples_per_s", number),
        _words("Clear gain", lambda row: "yes" if row["helps"] else "no"),
        _words("To rank it, add to --config", "config", PROSE),
    ]
    return _table(columns, sorted(map(vars, changes), key=lambda row: -row["gain"]))


def paced_table(paced: list[Paced], summary: Summary) -> Table:
    cells = {row["cell"]: row for row in summary}
    rows = [cells[one.cell] | vars(one) for one in paced]
    columns = [
        *_telling_apart(rows),
        _UTILISATION,
        _spelt("Steps that stalled", "stalls", "{0[stalls]:,} of {0[steps]:,}".format),
        _column("Longest stall, ms", "longest_stall_s", _wait),
        _column("Cores needed", "cores_used", "{:.1f}".format),
    ]
    return _table(columns, rows)


def limit_table(ranking: Ranking) -> Table:
    limits = (_column(name.capitalize(), f"{name}_per_s", number) for name in LIMITS)
    delivered = _column("Delivered", "samples_per_s", number)
    return _table([*_PAIR, delivered, *limits, _BOTTLENECK], ranking.passed)


def ceiling_table(ceilings: list[Ceiling]) -> Table:
    columns = [_words("Ceiling", "title", TEXT), _words("Measured", "value", NUMBER)]
    return _table([*columns, _words("How", "how", PROSE)], [*map(vars, ceilings)])
