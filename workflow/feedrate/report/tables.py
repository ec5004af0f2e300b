"""The tables of the report, as columns that give each row's text."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from feedrate import console
from feedrate.adapters.access import SHUFFLED
from feedrate.bench.cells import COLD, Cell, Row, copy_name, is_loose_files, ranks_text
from feedrate.bench.plan import CACHED, swept
from feedrate.formats import plugin_of
from feedrate.report.diagnosis import Ceiling, Paced, TriedChange
from feedrate.report.rankings import Ranking, is_beaten_in_first_place, remark
from feedrate.report.summary import LIMITS, Summary
from feedrate.report.wording import pair, settings_text, utilisation_text
from feedrate.workloads import WORKLOAD_ORDER

NAME, NUMBER, TEXT, PROSE = "name", "number", "text", "prose"  # the last two may wrap

number = "{:,.0f}".format
percent = "{:.0%}".format
ratio = "{:.2f}×".format


@dataclass(frozen=True)
class Column:
    title: str
    source: str | Callable[[Row], Any]  # a key, which a row may lack, or a function of the row
    show: Callable[[Any], str] = str  # the value as text
    kind: str = NUMBER
    show_row: Callable[[Row], str] | None = None  # in place of `show`, for text that needs more

    def value(self, row: Row) -> Any:
        """None where the row has none. The page sorts by it."""
        value = self.source(row) if callable(self.source) else row.get(self.source)
        return None if value == "" else value

    def text(self, row: Row) -> str:
        if (value := self.value(row)) is None:
            return "–" if self.kind == NUMBER else ""
        return self.show_row(row) if self.show_row else self.show(value)


class Table:
    """Without the columns that no row fills."""

    def __init__(self, columns: Iterable[Column], rows: Summary) -> None:
        self.columns = [c for c in columns if any(c.value(row) is not None for row in rows)]
        self.rows = rows


def _text_column(title: str, source: str | Callable[[Row], Any], kind: str = NAME) -> Column:
    return Column(title, source, kind=kind)


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{0 if seconds >= 0.01 else 2}f}"


def _place(row: Row) -> str:
    return f"† {row['place']}" if is_beaten_in_first_place(row) else str(row["place"])


def _rate(row: Row) -> str:
    rate = number(row["samples_per_s"])
    return f"* {rate}" if row["finalist"] else rate


def _interval_text(row: Row) -> str:
    return f"{row['ci_low']:,.0f}–{row['ci_high']:,.0f}"


def _fault_text(row: Row) -> str:
    return "" if row["status"] == "ok" else f"{row['status']}: {row['reason']}"


_PAIR = [_text_column("Format", copy_name), _text_column("Loader", "loader")]
_SPEEDUP = Column("vs best files", "speedup_vs_files", ratio)
_UTILISATION = Column("Utilisation", "utilisation", utilisation_text)
_CPU = Column("CPU ms a sample", "cpu_ms_per_sample", "{:.3g}".format)
_BOTTLENECK = _text_column("Bottleneck", "bottleneck")
_P99_WAIT = Column("p99 wait, ms", "wait_p99_s", _milliseconds)


def ranking_table(ranking: Ranking, partial: bool = False) -> Table:
    """`partial` says that a loader may pass over some fields, so what it read matters."""

    def notes(row: Row) -> str:
        parts = [settings_text(row["settings"]), remark(row)]
        if (defaults := ranking.defaults.get(row["cell"])) and (fault := _fault_text(defaults)):
            parts.append(f"with defaults: {fault}")
        return _fault_text(row) or "; ".join(filter(None, parts))

    first = ranking.first
    columns = [
        Column("Place", "place", show_row=_place),
        *_PAIR,
        Column("Samples/s", "samples_per_s", show_row=_rate),
        Column("95% interval", "ci_low", show_row=_interval_text),
        Column("Tokens/s", "tokens_per_s", number),
        Column("vs yours", "speedup_vs_yours", ratio),
        _SPEEDUP,
        Column("With defaults", ranking.rate_with_defaults, number),
    ]
    if first["access"] == SHUFFLED:
        columns.append(Column("Shuffle quality", "shuffle_quality", "{:.2f}".format))
    columns.append(Column("Scaling efficiency", "scaling_efficiency", percent))
    columns.append(Column("Bytes read a byte", "read_per_byte", "{:.1f}".format))
    if partial and first["cache"] == COLD:
        columns.append(Column("Read from the device", "bytes_read", console.size))
    if ranking.is_latency:
        columns += [Column("Median wait, ms", "wait_p50_s", _milliseconds), _P99_WAIT]
    columns += [_UTILISATION, _BOTTLENECK]
    return Table([*columns, _text_column("Settings and remarks", notes, PROSE)], ranking.rows)


def _identifying_columns(rows: Summary) -> list[Column]:
    """The format and the loader, and whatever else differs among these rows."""

    def how(row: Row) -> str:
        return row["sweep"] or ("tuned" if row["tuned"] else "untuned")

    keys = ("storage", "workload", "cache", "access")
    work = [_text_column(key.capitalize(), key) for key in keys]
    work += [Column("Ranks", "world_size"), Column("Batch", "batch_size")]
    work.append(_text_column("Settings", how))
    return [*_PAIR, *(column for column in work if len({*map(column.value, rows)}) > 1)]


def copy_table(facts: dict[str, Any]) -> Table:
    several = len({copy["storage"] for copy in facts["copies"]}) > 1

    def described(copy: Row) -> Row:
        name = copy_name(copy) + (" (lossy)" if copy.get("lossy") else "")
        name += f" on {copy['storage']}" if several else ""
        row = {"name": name, "where": copy["folder"]}
        if "refused" in copy:
            return row | {"where": f"unsupported: {copy['refused']}"}
        if "stage_s" in copy:
            took = console.duration(copy["stage_s"])
            how = f"copied from {copy['folder']} in {took}, verified, and removed after its job"
            return row | {"where": how}
        in_place, disk = copy["in_place"], console.size(copy["disk_bytes"])
        sharded = not is_loose_files(copy) and not plugin_of(copy["format"])
        return row | {
            **{key: console.duration(copy[key]) for key in ("index_s", "verify_s")},
            "write": "in place" if in_place else console.duration(copy["write_s"]),
            "speed": None if in_place else f"{facts['records'] / copy['write_s']:,.0f} samples/s",
            "disk": f"+{disk}" if in_place else disk,
            "shards": copy["shards"] if sharded else None,
        }

    titles = {"write": "Write", "speed": "Write speed", "index_s": "Index", "verify_s": "Verify"}
    titles |= {"disk": "On disk", "shards": "Shards"}
    costs = (Column(title, key) for key, title in titles.items())
    columns = [_text_column("Format", "name"), *costs, _text_column("Folder", "where", PROSE)]
    return Table(columns, [*map(described, facts["copies"])])


def change_table(changes: list[TriedChange]) -> Table:
    def gain(row: Row) -> str:
        low, high = row["gain_ci_low"], row["gain_ci_high"]
        return ratio(row["gain"]) + (f" ({low:.2f}–{high:.2f})" if low and high else "")

    columns = [
        _text_column("Change", lambda r: r["words"] + (" (lossy)" if r["lossy"] else ""), TEXT),
        Column("Gain (95% interval)", "gain", show_row=gain),
        Column("Samples/s at that gain", "samples_per_s", number),
        _text_column("Clear gain", lambda row: "yes" if row["helps"] else "no"),
        _text_column("To rank it, add to --config", "config", PROSE),
    ]
    return Table(columns, sorted(map(vars, changes), key=lambda row: -row["gain"]))


def paced_table(paced: list[Paced], summary: Summary) -> Table:
    cells = {row["cell"]: row for row in summary}
    rows = [cells[one.cell] | vars(one) for one in paced]
    columns = [
        *_identifying_columns(rows),
        _UTILISATION,
        Column("Steps that stalled", "stalls", show_row="{0[stalls]:,} of {0[steps]:,}".format),
        Column("Longest stall, ms", "longest_stall_s", _milliseconds),
        Column("Cores needed", "cores_used", "{:.1f}".format),
    ]
    return Table(columns, rows)


def ranking_legend(ranking: Ranking) -> Iterator[str]:
    """What the signs and the less usual columns of its table mean."""
    if any(row["finalist"] for row in ranking.passed):
        yield "A star marks rates from the final, in which the leaders took turns."
    if any(map(is_beaten_in_first_place, ranking.passed)):
        yield "† is slower than the fastest, but too near the cells above it to be placed apart."
    if ranking.first["world_size"] > 1:
        yield (
            "Scaling efficiency compares the ranks with one that does its part while the others "
            "rest."
        )


def details_table(ranking: Ranking) -> Table:
    """What `ranking_table` leaves out."""

    def margin(row: Row) -> str:
        return f"{row['speedup_ci_low']:.2f}–{row['speedup_ci_high']:.2f}×"

    columns = [*_PAIR, Column("As timed", "timed_per_s", number)]
    columns.append(Column("vs files, 95% interval", "speedup_ci_low", show_row=margin))
    if ranking.first["world_size"] > 1:
        columns.append(Column("Slowest rank", "slowest_rank_per_s", number))
        columns.append(Column("Padding for equal steps", "padding", number))
    for epoch in ("first", "later") if ranking.remote else ():
        columns.append(Column(f"Requests, {epoch} epoch", f"{epoch}_epoch_requests", number))
        columns.append(Column(f"Read, {epoch} epoch", f"{epoch}_epoch_bytes", console.size))
    if not ranking.is_latency:
        columns.append(_P99_WAIT)
    columns += [_CPU, Column("Peak memory", "peak_memory_bytes", console.size)]
    return Table(columns, ranking.passed)


def sweep_tables(summary: Summary) -> dict[str, Table]:
    """By title. Each has a row for every pair, and a column for every value of the setting."""
    results: dict[str, dict[str, dict[int, str]]] = {}
    for row in sorted(summary, key=lambda r: (WORKLOAD_ORDER.index(r["workload"]), r["cell"])):
        if row["sweep"] and not row["sweep"].startswith(CACHED):
            name, value = swept(Cell.from_columns(row))
            ranks = f", {ranks_text(row)}" if row["world_size"] > 1 else ""
            title = f"{name} ({row['workload']}, {row['cache']}{ranks}, on {row['storage']})"
            result = _fault_text(row) or number(row["samples_per_s"])
            if row["ci_low"]:
                result += f" ({_interval_text(row)})"
            results.setdefault(title, {}).setdefault(pair(row), {})[value] = result
    tables = {}
    for title, by_pair in results.items():
        values = sorted({value for line in by_pair.values() for value in line})
        columns = [_text_column(str(value), str(value), PROSE) for value in values]
        rows = [
            {"pair": name} | {str(value): result for value, result in line.items()}
            for name, line in by_pair.items()
        ]
        tables[title] = Table([_text_column("Format and loader", "pair"), *columns], rows)
    return tables


def cell_table(summary: Summary) -> Table:
    rate = Column("Samples/s", "samples_per_s", number)
    results = [_text_column("Status", "status"), rate, _SPEEDUP, _CPU, _BOTTLENECK]
    results.append(_text_column("Reason", "reason", PROSE))
    return Table([*_identifying_columns(summary), *results], summary)


def limit_table(ranking: Ranking) -> Table:
    limits = (Column(name.capitalize(), f"{name}_per_s", number) for name in LIMITS)
    delivered = Column("Delivered", "samples_per_s", number)
    return Table([*_PAIR, delivered, *limits, _BOTTLENECK], ranking.passed)


def ceiling_table(ceilings: list[Ceiling]) -> Table:
    columns = [_text_column("Ceiling", "title", TEXT), Column("Measured", "value")]
    return Table([*columns, _text_column("How", "how", PROSE)], [*map(vars, ceilings)])
