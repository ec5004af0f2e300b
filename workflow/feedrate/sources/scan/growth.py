"""Orders a new scan's table like that of the finished dataset, so that its shards can stay.

Records keep their ids and their places in their split, and classes their numbers. New records take
the places of those that are gone, and then follow the others. A place that is left goes to the
split's last record. The frames of a video stay together, so there later records move up.

Both tables are held in memory.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedrate.durable import checksum, fingerprint, replacing
from feedrate.records.fields import LABEL
from feedrate.records.table import RECORD_ID, ROW_GROUP, Split, Table, integers

Integers = NDArray[np.int64]


def _keys(table: Table, split: Split) -> NDArray[np.uint64]:
    """Of the records' names. A name that comes again has another key each time."""
    names = table.column("name", split.start, split.stop)
    keys = np.fromiter((xxhash.xxh3_64_intdigest(name.encode()) for name in names), np.uint64)
    order = keys.argsort(kind="stable")
    keys[order] += (np.arange(len(keys)) - keys[order].searchsorted(keys[order])).astype(np.uint64)
    return keys


def _earlier_places(new: Table, split: Split, old: Table, before: Split) -> Integers:
    """For each record of the split, its place in that of the old table, or -1."""
    keys, known = _keys(new, split), _keys(old, before)
    order = known.argsort()
    places = order[np.minimum(known.searchsorted(keys, sorter=order), len(known) - 1)]
    return np.where(known[places] == keys, places, -1)


def _filling_gaps(places: Integers) -> Integers:
    order, stays = np.full(len(places), -1), (places >= 0) & (places < len(places))
    order[places[stays]] = np.flatnonzero(stays)
    order[order < 0] = np.concatenate(
        [np.flatnonzero(places >= len(places)), *np.where(places < 0)]
    )
    return order


def _by_groups(places: Integers, groups: Integers) -> Integers:
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    firsts = np.minimum.reduceat(np.where(places < 0, np.iinfo(np.int64).max, places), starts)
    return firsts.repeat(np.diff(starts, append=len(groups))).argsort(kind="stable")


def _class_names(new: Table, old: Table) -> tuple[str, ...]:
    """With the old numbers. Not if one class went and another came, which may be a new name."""
    names, known = new.schema.classes, old.schema.classes
    if not (names and all(known) and new.schema.label and old.schema.label):
        return names
    used = {*np.unique(np.concatenate([*old.integers(LABEL)])).tolist()}
    lost = {name for label, name in enumerate(known) if label in used} - {*names}
    gained = sorted({*names} - {*known})
    return names if lost and gained else (*known, *gained)


def _relabelled(labels: Any, names: tuple[str, ...], classes: tuple[str, ...]) -> Any:
    import pyarrow as pa

    numbers, values = {name: label for label, name in enumerate(classes)}, integers(labels)
    mapped = np.array([numbers[name] for name in names])[np.maximum(values, 0)]
    absent = np.array(labels.is_null().to_pylist()) if labels.null_count else None
    return pa.array(np.where(values < 0, values, mapped), mask=absent)


def follow(new: Table, old: Table, labels_are_names: bool) -> Table:
    """Rewrites the file of `new`, unless it is as a first scan would leave it.

    Labels that the source gives as numbers are never changed.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    groups, earlier = np.concatenate([*new.integers("group")]), {s.name: s for s in old.splits}
    orders, ids = [], []
    for split in new.splits:
        own = groups[split.start : split.stop]
        places, known = np.full(len(own), -1), np.full(1, -1)
        if before := earlier.get(split.name):
            places = _earlier_places(new, split, old, before)
            known = np.append(old.ids(before.start, before.stop), -1)
        order = _filling_gaps(places) if np.diff(own).all() else _by_groups(places, own)
        orders.append(split.start + order)
        ids.append(known[places[order]])
    order, id_column = np.concatenate(orders), np.concatenate(ids)
    first_id, is_new = old.history.get("next_id", len(old)), id_column < 0
    id_column[is_new] = first_id + np.arange(is_new.sum())
    next_id = first_id + int(is_new.sum())
    classes = _class_names(new, old) if labels_are_names else new.schema.classes
    rows = np.arange(len(new))
    is_plain = (id_column == rows).all()
    if is_plain and (order == rows).all() and (next_id, classes) == (len(new), new.schema.classes):
        return new

    data = pa.concat_tables(new.blocks()).take(order)
    columns = {"group": pa.array(np.cumsum(np.diff(groups[order], prepend=-1) != 0) - 1)}
    if classes != new.schema.classes:
        columns[LABEL] = _relabelled(data[LABEL], new.schema.classes, classes)
    for name, column in columns.items():
        data = data.set_column(data.schema.get_field_index(name), name, column)
    data = data if is_plain else data.append_column(RECORD_ID, pa.array(id_column))
    arrangement = (checksum(own.astype("<i8").tobytes()) for own in (order, id_column))
    about = {
        "id": fingerprint(new.id, *arrangement, classes, next_id),
        "splits": {split.name: split.stop - split.start for split in new.splits},
        "bytes": new.field_bytes,
        **replace(new.schema, classes=classes).to_json(),
        "history": {"next_id": next_id},
    }
    data = data.replace_schema_metadata()
    with (
        replacing(new.path) as file,
        pq.ParquetWriter(file, data.schema, compression="zstd") as out,
    ):
        out.write_table(data, ROW_GROUP)
        out.add_key_value_metadata({"feedrate": json.dumps(about)})
    return Table(new.path, new.root, new.staging)
