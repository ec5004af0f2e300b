"""The values of one trial, from those of its ranks."""

from collections.abc import Sequence
from typing import Any

_SUMMED = "samples cpu_s bytes_read peak_memory_bytes".split()
_WORST = "seconds build_s first_batch_s wait_p50_s wait_p99_s wait_max_s later_epoch_s".split()


def combine(ranks: Sequence[dict[str, Any]], whole_epochs: bool) -> dict[str, Any]:
    """Epochs from a common start end with the last rank. Steady rates side by side add up."""
    first, rates = ranks[0], [rank["samples_per_s"] for rank in ranks]
    values = dict(first)
    for names, together in ((_SUMMED, sum), (_WORST, max)):
        known = (name for name in names if all(rank.get(name) is not None for rank in ranks))
        values |= {name: together(rank[name] for rank in ranks) for name in known}
    if "utilisation" in values:  # ranks wait for each other, so the slowest one counts
        slowest = min(ranks, key=lambda rank: rank["utilisation"])
        values |= {name: slowest[name] for name in ("utilisation", "stalls", "steps", "waits_ms")}
    if "later_epoch_s" in values:
        values["later_epoch_per_s"] = values["samples"] / values["later_epoch_s"]
    total = values["samples"] / values["seconds"] if whole_epochs else sum(rates)
    return values | {
        "samples_per_s": total,
        "mb_per_s": first["mb_per_s"] * total / rates[0],
        "slowest_rank_per_s": min(rates),
        "other_load": None,  # to each rank, the others look like other programs
        **{name: next(filter(None, (r[name] for r in ranks)), "") for name in ("note", "doubt")},
    }
