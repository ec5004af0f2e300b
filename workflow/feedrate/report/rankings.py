"""Groups the summary's rows into rankings, with each tuned cell's defaults beside it."""

from dataclasses import dataclass, replace
from typing import Any

from feedrate.adapters import CPU, NO_PAIR
from feedrate.adapters.access import SEQUENTIAL, SHUFFLED, SINGLE
from feedrate.bench.cells import UNKNOWN, Cell, Row, ranks_text
from feedrate.bench.plan import CACHED
from feedrate.report.summary import UNPROJECTED, WEAK, Summary
from feedrate.workloads import WORKLOAD_ORDER

_TITLES = {"train": "Training", "eval": "Evaluation", "raw": "Reading alone"}


@dataclass(frozen=True)
class Ranking:
    rows: Summary  # fastest first
    defaults: dict[str, Row]  # by a tuned cell's id, the same with the library's defaults
    cached: Summary  # the same work with a library's own cache of remote shards

    def rate_with_defaults(self, row: Row) -> float | None:
        return self.defaults.get(row["cell"], {}).get("samples_per_s")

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
    def decides(self) -> bool:
        return any(row["decides"] for row in self.rows)

    @property
    def where(self) -> str:
        return f"({self.first['workload']}, on {self.first['storage']})"

    @property
    def is_latency(self) -> bool:
        """Whether it measures the wait for one request."""
        return self.first["access"] not in (SHUFFLED, SEQUENTIAL)

    @property
    def qualifier(self) -> str:
        """What sets it apart from the main ranking of the same work."""
        cell = Cell.from_columns(self.first)
        words = self.first["ranking"].removeprefix(f"{cell.storage}.{cell.work}").split(".")
        images = f"lossy {cell.images}" if cell.lossy else cell.images
        names = {
            WEAK: "weakly shuffled",
            UNPROJECTED: "not for the whole source",
            cell.images: images,
        }
        return ", ".join(names.get(word, word) for word in words if word)

    @property
    def title(self) -> str:
        access = self.first["access"]
        how = {SHUFFLED: "", SEQUENTIAL: "in order", SINGLE: "one sample"}.get(access, access)
        ranks = ranks_text(self.first) if self.first["world_size"] > 1 else ""
        cache = self.first["cache"].replace(UNKNOWN, "cache unknown")
        gpu = "on the GPU" if self.first["device"] != CPU else ""
        words = (_TITLES[self.first["workload"]], gpu, cache, how, ranks, self.qualifier)
        return ", ".join(filter(None, words))


def is_beaten_in_first_place(row: Row) -> bool:
    """Tables mark such a cell with †."""
    return row["place"] == 1 and not row["ties_with_fastest"]


def remark(row: Row) -> str:
    """Without the one about an unknown cache, which all rows of its ranking share."""
    reason = row["reason"] or ""
    return reason.partition("; ")[2] if row["cache"] == UNKNOWN else reason


def _without_impossible_pairs(summary: Summary) -> Summary:
    """An impossible pair is kept only if its format or its loader would else have no row."""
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
    summary = _without_impossible_pairs(summary)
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

    def ranking(rows: Summary) -> Ranking:
        wanted = {replace(Cell.from_columns(row), sweep=f"{CACHED}=1").id for row in rows}
        cached = [row for row in summary if row["cell"] in wanted]
        cached += [row for row in rows if row["later_epoch_per_s"]]
        twins = {row["cell"]: defaults[row["cell"]] for row in rows if row["cell"] in defaults}
        return Ranking(rows, twins, cached)

    return [ranking(rows) for rows in sorted(grouped.values(), key=order)]


def leading_rankings(ranked: list[Ranking]) -> list[Ranking]:
    """The deciding ones, or else the nearest to training that has a rate."""
    deciding = [ranking for ranking in ranked if ranking.decides]
    return deciding or sorted(ranked, key=lambda ranking: not ranking.passed)[:1]
