"""The ranking and the verdict, as the terminal shows them at the end of a run."""

from collections.abc import Iterator

from feedrate.bench.cells import copy_name
from feedrate.report.rankings import Ranking, is_beaten_in_first_place, rankings, remark
from feedrate.report.summary import Summary
from feedrate.report.tables import Column, Table, number, percent, ratio
from feedrate.report.verdict import Verdict


def _columns(ranking: Ranking) -> list[Column]:
    """Those after the rate. Each is as wide as its title."""
    columns = [Column(f"vs {name}", f"speedup_vs_{name}", ratio) for name in ("yours", "files")]
    columns.append(Column("     tokens/s", "tokens_per_s", number))
    columns.append(Column("shuffle", "shuffle_quality", "{:.2f}".format))
    if ranking.first["world_size"] > 1:
        columns.append(Column("slowest", "slowest_rank_per_s", number))
        columns.append(Column("scaling", "scaling_efficiency", percent))
    columns.append(Column("read/byte", "read_per_byte", "{:.1f}".format))
    columns.append(Column("requests", "first_epoch_requests", number))
    columns.append(Column("defaults", ranking.rate_with_defaults, number))
    return Table(columns, ranking.passed).columns


def _table(ranking: Ranking) -> Iterator[str]:
    first, columns = ranking.first, _columns(ranking)
    width = max(9, *(len(copy_name(row)) for row in ranking.rows))
    yield ""
    yield f"Ranking for {first['workload']} on {first['storage']} ({ranking.title.lower()}):"
    titles = "  ".join(column.title for column in columns)
    yield f"  place  {'format':<{width}} loader    samples/s  {titles}".rstrip()
    for row in ranking.rows:
        pair = f"{copy_name(row):<{width}} {row['loader']:<9}"
        if row["status"] != "ok":
            yield f"  {'-':>5}  {pair} {row['status']}: {row['reason']}"
            continue
        place = f"†{row['place']}" if is_beaten_in_first_place(row) else row["place"]
        rate = f"{row['samples_per_s']:>9,.0f}{'*' if row['finalist'] else ' '}"
        others = "  ".join(column.text(row).rjust(len(column.title)) for column in columns)
        yield f"  {place:>5}  {pair} {rate} {others}  {remark(row)}".rstrip()


def closing_lines(summary: Summary, verdict: Verdict) -> list[str]:
    ranked = rankings(summary)
    shown = [ranking for ranking in ranked if ranking.decides] or ranked[:1]
    lines = ["", verdict.spoiled] if verdict.spoiled else []
    lines += [line for ranking in shown for line in _table(ranking)]
    if any(row["finalist"] for row in summary):
        lines.append("  * From the final.")
    if any(line.lstrip().startswith("†") for line in lines):
        lines.append("  † Slower than the fastest, but too near its neighbours to be placed apart.")
    lines += ["", verdict.headline, *(f"  {reason}" for reason in verdict.reasons), ""]
    for answer in verdict.answers:
        lines += [f"  {answer.question} {answer.short}", f"      {answer.detail}"]
    if verdict.warnings:
        lines += ["", *(f"  {line}" for line in verdict.warnings)]
    return lines
