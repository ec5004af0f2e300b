"""Ranks the trials of the workload `write`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from feedrate import console
from feedrate.bench.cells import Row
from feedrate.formats.variants import ORIGINAL
from feedrate.report.statistics import intervals, ties
from feedrate.report.tables import NAME, Column, Table, number
from feedrate.report.wording import rate_text

_RANKING, _CELL = ("storage", "images", "batch_size"), ("format", "store", "writer")
_MEDIANS = ("latency_ms", "encode_ms", "bytes_per_sample", "read_per_s")
COLUMNS = [*_RANKING, *_CELL, "status", "reason", "place", "samples_per_s", "ci_low", "ci_high"]
COLUMNS += ["rounds", *_MEDIANS, "longest_ms"]


def _ranked(cells: dict[Any, list[Row]]) -> list[Row]:
    passed = {key: own for key, own in cells.items() if own[-1]["status"] == "ok"}
    rows = [own[-1] for key, own in cells.items() if key not in passed]
    if not passed:
        return rows
    rounds = {key: intervals.Rounds.of(own) for key, own in passed.items()}
    found = intervals.estimates(
        rounds, median(r for own in rounds.values() for r in own.references)
    )
    ranked = []
    for key, place in ties.places(found).items():
        own, (low, high) = passed[key], found[key].interval or (None, None)
        ranked.append(
            own[-1]
            | {name: own[-1][name] and median(trial[name] for trial in own) for name in _MEDIANS}
            | {"longest_ms": max(trial["longest_ms"] for trial in own), "rounds": len(own)}
            | {"place": place, "samples_per_s": found[key].rate, "ci_low": low, "ci_high": high}
        )
    return ranked + rows


def summarise_writes(trials: Sequence[Row]) -> list[Row]:
    """A row for each cell. Those with one storage, kind of images and batch size are ranked."""
    rankings: dict[Any, dict[Any, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        ranking, cell = (tuple(trial[name] for name in names) for names in (_RANKING, _CELL))
        rankings[ranking][cell].append(trial)
    return [
        {n: row.get(n) for n in COLUMNS} for cells in rankings.values() for row in _ranked(cells)
    ]


def _format(row: Row) -> str:
    return f"{row['format']} ({row['store']})" if row["store"] else row["format"]


def _rankings(rows: Sequence[Row]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        encoded = "" if row["images"] == ORIGINAL else f", encoded from pixels as {row['images']}"
        found[f"Batches of {row['batch_size']:,} on {row['storage']}{encoded}"].append(row)
    return found


def write_tables(rows: Sequence[Row]) -> dict[str, Table]:
    milliseconds = "{:,.1f}".format
    columns = [
        Column("Place", "place"),
        Column("Format", _format, kind=NAME),
        Column("Writer", "writer", kind=NAME),
        Column("Samples/s", "samples_per_s", number),
        Column("95% interval", "ci_low", show_row="{0[ci_low]:,.0f}–{0[ci_high]:,.0f}".format),
        Column("Median batch, ms", "latency_ms", milliseconds),
        Column("Longest, ms", "longest_ms", milliseconds),
        Column("Of it encoding, ms", "encode_ms", milliseconds),
        Column("Size of a sample", "bytes_per_sample", console.size),
        Column("Read back, samples/s", "read_per_s", number),
        Column(
            "Remark", lambda row: row["reason"] and f"{row['status']}: {row['reason']}", kind=NAME
        ),
    ]
    return {title: Table(columns, own) for title, own in _rankings(rows).items()}


def write_lines(rows: Sequence[Row]) -> Iterator[str]:
    """For the terminal: the fastest of each ranking."""
    if rows:
        yield from ("", "Writing, appended and flushed (writes.csv has every writer):")
    for title, (best, *others) in _rankings(rows).items():
        if best["status"] != "ok":
            yield f"  {title}: {best['status']}: {best['reason']}"
            continue
        tied = sum(row["place"] == 1 for row in others)
        yield (
            f"  {title}: {_format(best)} + {best['writer']}, {rate_text(best['samples_per_s'])}, "
            f"{best['latency_ms']:,.1f} ms a batch" + (f"; {tied} more tie with it" if tied else "")
        )
