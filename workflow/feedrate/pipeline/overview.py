"""The dataset at a glance, for the report. No step holds more than 16 bytes a record."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.pipeline.contact_sheet import class_name, contact_sheet
from feedrate.records.table import ROW_GROUP, Table
from feedrate.sources.duplicates import duplicates, stored_bytes

_BINS, _LARGEST_CLASSES = 24, 30


def overview(table: Table) -> dict[str, Any]:
    counted = {"sizes": _sizes(table), "classes": _classes(table)}
    return counted | contact_sheet(table) | {"duplicates": duplicates(table)}


def _sizes(table: Table) -> dict[str, Any]:
    """A bin holds its lower edge, and not its upper one."""
    sizes, done = np.empty(len(table), np.int64), 0
    payloads = table.schema.payloads
    for block in table.blocks(columns=["group", *(f"{field.key}.size" for field in payloads)]):
        sizes[done : done + len(block)] = stored_bytes(block, payloads)
        done += len(block)
    sizes.sort()
    smallest, largest = int(sizes[0]), int(sizes[-1])
    inner = np.rint(np.geomspace(max(smallest, 1), largest + 1, _BINS + 1)[1:-1])
    edges = sorted({smallest, *map(int, inner), largest + 1})
    return {
        "edges": edges,
        "counts": np.diff(sizes.searchsorted(edges)).tolist(),
        "smallest": smallest,
        "median": int(sizes[(done - 1) // 2] + sizes[done // 2]) // 2,
        "largest": largest,
    }


def _sorted_labels(table: Table, key: str) -> NDArray[np.int64]:
    labels, done = np.empty(len(table), np.int64), 0
    for block in table.blocks(columns=[key]):
        known = block[key].drop_null().to_numpy()
        labels[done : done + len(known)] = known
        done += len(known)
    labels[:done].sort()
    return labels[:done]


def _classes(table: Table) -> dict[str, Any] | None:
    """Of those that have records. A piece at a time, as every record may have its own label."""
    if not (field := table.schema.label) or not len(labels := _sorted_labels(table, field.key)):
        return None
    largest: list[tuple[int, int]] = []
    smallest: list[tuple[int, int]] = []
    total = start = 0
    while start < len(labels):
        values = np.unique(labels[start : start + ROW_GROUP])
        ends = labels.searchsorted(values, "right")
        counts = np.diff(ends, prepend=start)
        falling = np.argsort(-counts, kind="stable")
        largest += [(int(values[n]), int(counts[n])) for n in falling[:_LARGEST_CLASSES]]
        largest = sorted(largest, key=lambda pair: -pair[1])[:_LARGEST_CLASSES]
        smallest.append((int(values[falling[-1]]), int(counts[falling[-1]])))
        total, start = total + len(values), int(ends[-1])
    label, count = min(reversed(smallest), key=lambda pair: pair[1])
    return {
        "total": total,
        "largest": [[class_name(table.schema, value), size] for value, size in largest],
        "smallest": [class_name(table.schema, label), count],
        "unlabelled": len(table) - len(labels),
    }
