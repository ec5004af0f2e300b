"""Arranges the summary's rows as a reader wants them: defaults and sweeps beside their cells."""

from dataclasses import dataclass, replace
from typing import Any

from feedrate.bench.cells import COLD, UNKNOWN, WARM, Cell, copy_name, ranks_text
from feedrate.bench.plan import CACHED, swept
from feedrate.loaders import CPU, NO_PAIR
from feedrate.loaders.access import SEQUENTIAL, SHUFFLED, SINGLE, slice_of
from feedrate.report.summary import WEAK, Summary
from feedrate.workloads import WORKLOAD_ORDER

Row = dict[str, Any]

_TITLES = {"train": "Training", "eval": "Evaluation", "raw": "Reading alone"}
_CACHES = {
    COLD: "Cold: one epoch from the device, timed from before the loader is built.",
    WARM: "Warm: from the page cache, after a warm-up.",
    UNKNOWN: "Timed as if cold, but the cache's state could not be proven.",
}


@dataclass(frozen=True)
class Ranking:
    rows: Summary  # fastest first
    defaults: dict[str, Row]  # by a tuned cell's id, the same with the library's defaults
    cached: Summary  # the same work with a library's own cache of remote shards

    @property
    def remote(self) -> bool:
        return any(row["first_epoch_requests"] for row in self.rows)

    @property
    def first(self) -> Row:
        return self.rows[0]

    @property
    def passed(self) -> Summary:
        return [row for row in self.rows if row["status"] == "ok"]

    @property
    def where(self) -> str:
        return f"({self.first['workload']}, on {self.first['storage']})"

    @property
    def requests(self) -> bool:
        """Whether it is about the wait for one request."""
        return self.first["access"] not in (SHUFFLED, SEQUENTIAL)

    @property
    def apart(self) -> str:
        """What sets it apart from the main ranking of the same work."""
        cell = Cell.from_columns(self.first)
        words = self.first["ranking"].removeprefix(f"{cell.storage}.{cell.work}").split(".")
        names = {WEAK: "weakly shuffled", cell.images: f"{'lossy ' * cell.lossy}{cell.images}"}
        return ", ".join(names.get(word, word) for word in words if word)

    @property
    def title(self) -> str:
        access = self.first["access"]
        how = {SHUFFLED: "", SEQUENTIAL: "in order", SINGLE: "one sample"}.get(access, access)
        ranks = ranks_text(self.first) if self.first["world_size"] > 1 else ""
        cache = self.first["cache"].replace(UNKNOWN, "cache unknown")
        gpu = "on the GPU" * (self.first["device"] != CPU)
        words = (_TITLES[self.first["workload"]], gpu, cache, how, ranks, self.apart)
        return ", ".join(filter(None, words))

    @property
    def about(self) -> str:
        row = self.first
        order = "Shuffled" if row["access"] == SHUFFLED else "In stored order"
        access = f"{order}, in batches of {row['batch_size']}."
        if row["access"] == SINGLE:
            access = "One random sample at a time, with nothing fetched ahead."
        elif records := slice_of(row["access"]):
            access = f"One request for records {records[0]:,} to {records[-1]:,}."
        if row["world_size"] > 1:
            access += " Rates are totals over the ranks."
        if row["device"] != CPU:
            access += " A batch counts once it has arrived on the GPU."
        return f"{access} {_CACHES[row['cache']]}"


@dataclass(frozen=True)
class Sweep:
    title: str
    values: list[int]
    lines: dict[str, dict[int, Row]]  # by pair, then by the setting's value


def remark(row: Row) -> str:
    """Without the one about an unknown cache, which all rows of its ranking share."""
    reason = row["reason"] or ""
    return reason.partition("; ")[2] if row["cache"] == UNKNOWN else reason


def _without_needless_pairs(summary: Summary) -> Summary:
    """A pair that cannot be is shown only if its format or its loader would else have no row."""
    real = [row for row in summary if not (row["reason"] or "").startswith(NO_PAIR)]
    formats, loaders = ({row[key] for row in real} for key in ("format", "loader"))
    kept = {row["cell"] for row in real}
    return [
        row
        for row in summary
        if row["cell"] in kept or row["format"] not in formats or row["loader"] not in loaders
    ]


def rankings(summary: Summary) -> list[Ranking]:
    """The deciding ones first."""
    summary = _without_needless_pairs(summary)
    tuned = {row["cell"] for row in summary if row["tuned"]}
    defaults: dict[str, Row] = {}
    grouped: dict[str, Summary] = {}
    for row in (row for row in summary if not row["sweep"]):
        if not row["tuned"] and (twin := replace(Cell.from_columns(row), tuned=True).id) in tuned:
            defaults[twin] = row
        else:
            grouped.setdefault(row["ranking"], []).append(row)

    def order(rows: Summary) -> tuple[Any, ...]:
        first, decides = rows[0], any(row["decides"] for row in rows)
        return not decides, first["access"] != SHUFFLED, WORKLOAD_ORDER.index(first["workload"])

    def cached(rows: Summary) -> Summary:
        wanted = {replace(Cell.from_columns(row), sweep=f"{CACHED}=1").id for row in rows}
        return [row for row in summary if row["cell"] in wanted] + [
            r for r in rows if r["later_epoch_per_s"]
        ]

    return [
        Ranking(
            rows,
            {r["cell"]: defaults[r["cell"]] for r in rows if r["cell"] in defaults},
            cached(rows),
        )
        for rows in sorted(grouped.values(), key=order)
    ]


def leading(ranked: list[Ranking]) -> list[Ranking]:
    """The deciding ones, or else the nearest to training that has a rate."""
    deciding = [ranking for ranking in ranked if any(row["decides"] for row in ranking.rows)]
    return deciding or sorted(ranked, key=lambda ranking: not ranking.passed)[:1]


def pair(row: Row) -> str:
    return f"{copy_name(row)} + {row['loader']}"


def sweeps(summary: Summary) -> list[Sweep]:
    tables: dict[str, dict[str, dict[int, Row]]] = {}
    for row in sorted(
        summary, key=lambda row: (WORKLOAD_ORDER.index(row["workload"]), row["cell"])
    ):
        if row["sweep"] and not row["sweep"].startswith(CACHED):
            name, value = swept(Cell.from_columns(row))
            ranks = f", {ranks_text(row)}" * (row["world_size"] > 1)
            title = f"{name} ({row['workload']}, {row['cache']}{ranks}, on {row['storage']})"
            tables.setdefault(title, {}).setdefault(pair(row), {})[value] = row
    return [
        Sweep(title, sorted({value for line in lines.values() for value in line}), lines)
        for title, lines in tables.items()
    ]
