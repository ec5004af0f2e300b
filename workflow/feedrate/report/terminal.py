"""The last lines of a run."""

from collections.abc import Iterator

from feedrate.bench.cells import copy_name
from feedrate.report.sections import Ranking, rankings, remark
from feedrate.report.summary import Summary
from feedrate.report.verdict import Verdict


def _table(ranking: Ranking) -> Iterator[str]:
    first, width = ranking.first, max(9, *(len(copy_name(row)) for row in ranking.rows))
    yield ""
    yield f"Ranking for {first['workload']} on {first['storage']} ({ranking.title.lower()}):"
    head = f"  place  {'format':<{width}} loader    samples/s  vs files  shuffle"
    head += "  slowest  scaling" * (first["world_size"] > 1) + "  requests" * ranking.remote
    yield head + "  defaults" * bool(ranking.defaults)
    for row in ranking.rows:
        pair = f"{copy_name(row):<{width}} {row['loader']:<9}"
        if row["status"] != "ok":
            yield f"  {'-':>5}  {pair} {row['status']}: {row['reason']}"
            continue
        usual = ranking.defaults.get(row["cell"], {}).get("samples_per_s")
        columns = (
            f"{row['samples_per_s']:>9,.0f}{'*' if row['finalist'] else ' '}",
            f"{row['speedup_vs_files']:7.2f}×" if row["speedup_vs_files"] else " " * 8,
            f"{row['shuffle_quality']:8.2f}" if row["shuffle_quality"] is not None else " " * 8,
            *(
                [f"{row['slowest_rank_per_s']:8,.0f}", f"{row['scaling_efficiency']:8.0%}"]
                if row["world_size"] > 1
                else []
            ),
            *([f"{row['first_epoch_requests']:9,}"] if ranking.remote else []),
            f"{usual:9,.0f}" if usual else "",
        )
        place = "†" * (row["place"] == 1 and not row["ties_with_fastest"]) + str(row["place"])
        yield f"  {place:>5}  {pair} {' '.join(columns)}  {remark(row)}".rstrip()


def closing_lines(summary: Summary, verdict: Verdict) -> list[str]:
    ranked = rankings(summary)
    shown = [r for r in ranked if any(row["decides"] for row in r.rows)] or ranked[:1]
    lines = [line for ranking in shown for line in _table(ranking)]
    if any(row["finalist"] for row in summary):
        lines.append("  * From the final.")
    if any(line.lstrip().startswith("†") for line in lines):
        lines.append("  † Slower than the fastest, but too near its neighbours to be placed apart.")
    lines += ["", verdict.headline, *(f"  {reason}" for reason in verdict.reasons), ""]
    for answer in verdict.answers:
        lines += [f"  {answer.question} {answer.short}", f"      {answer.detail}"]
    return lines + [""] * bool(verdict.cautions) + [f"  {line}" for line in verdict.cautions]
