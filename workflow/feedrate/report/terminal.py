"""The last lines of a run."""

from feedrate.report.recommendation import WORKLOAD_ORDER
from feedrate.report.summary import Summary
from feedrate.report.verdict import Verdict


def rankings(summary: Summary) -> list[Summary]:
    """Each ranking's cells, fastest first, with the deciding workload first."""
    grouped: dict[str, Summary] = {}
    for row in sorted(summary, key=lambda row: WORKLOAD_ORDER.index(row["workload"])):
        grouped.setdefault(row["ranking"], []).append(row)
    return list(grouped.values())


def closing_lines(summary: Summary, verdict: Verdict) -> list[str]:
    lines, ranked = [], rankings(summary)
    for rows in (rows for rows in ranked if rows[0]["workload"] == ranked[0][0]["workload"]):
        lines += ["", f"Ranking for {rows[0]['workload']} on {rows[0]['storage']}:"]
        lines.append(f"  {'place':>5}  {'format':<9} {'loader':<9} {'samples/s':>9}  vs files")
        for row in rows:
            pair = f"{row['format']:<9} {row['loader']:<9}"
            if row["status"] == "ok":
                speedup = f"{row['speedup_vs_files']:7.2f}×" if row["speedup_vs_files"] else ""
                rate = f"{row['samples_per_s']:>9,.0f}{'*' if row['finalist'] else ' '}"
                line = f"  {row['place']:>5}  {pair} {rate} {speedup}  {row['reason'] or ''}"
                lines.append(line.rstrip())
            else:
                lines.append(f"  {'-':>5}  {pair} {row['status']}: {row['reason']}")
    if any(row["finalist"] for row in summary):
        lines.append("  * From the final. Places and ratios allow for the machine's drift.")
    return [*lines, "", verdict.headline, *(f"  {s}" for s in verdict.reasons + verdict.cautions)]
