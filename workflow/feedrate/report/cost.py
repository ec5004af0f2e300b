"""What converting costs, and when it has paid for itself."""

import math
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Extent:
    """Of the whole source, where `limit` has left some of it out."""

    scale: float  # its records, over those that were converted
    epoch: float  # its samples in an epoch of the measured split


def cost(
    choice: Row, copy: Row, baseline: Row | None, extent: Extent, target: float | None
) -> dict[str, Any]:
    """A model that takes `target` samples a second gains nothing from a loader that gives more."""
    seconds = extent.scale * (copy["write_s"] + copy["index_s"] + copy["verify_s"])
    saved = payback = None
    if baseline:
        before, after = (min(r["samples_per_s"], target or math.inf) for r in (baseline, choice))
        saved = extent.epoch / before - extent.epoch / after
        payback = max(1, math.ceil(seconds / saved)) if saved > 0 else None
    return {
        "conversion_s": seconds,
        "extra_disk_bytes": round(extent.scale * copy["disk_bytes"]),
        "saved_s_per_epoch": saved,
        "payback_epoch": payback,
        "projected": extent.scale > 1,
    }
