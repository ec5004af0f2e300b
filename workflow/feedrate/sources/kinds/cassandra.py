"""A table of Cassandra or ScyllaDB, with a blob for each key. A record's name is its key."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from feedrate.durable import write_json
from feedrate.errors import BadSample, FeedrateError, quoted, some, unknown
from feedrate.media import audio, images, video
from feedrate.records.fields import LABEL, MASK, RESERVED
from feedrate.records.filenames import TABLE_LAYOUT
from feedrate.sources.kinds.split_pickle import read_split_file
from feedrate.sources.reading import AUDIO, IMAGE, VIDEO, Blob, Incoming, Reading, Skip
from feedrate.sources.scan.order import shuffle_key
from feedrate.sources.scan.skipped import as_text
from feedrate.storage.cassandra_table import DATABASE, KeyedTable, TableColumn, reach_keyspace
from feedrate.storage.cassandra_url import CassandraUrl

_INTEGERS = ("int", "bigint", "smallint", "tinyint")
_SCALARS = (*_INTEGERS, "float", "double", "text", "ascii")
_ROLES: dict[str, Callable[[bytes], Any]] = {
    IMAGE: images.media_of,
    AUDIO: audio.media_of,
    VIDEO: video.container_of,
}
_AT_ONCE, _MOST_CLASSES = 128, 1_000_000
_BY_FUNCTION = "Read it with a Python function as the source."


def _opened(url: CassandraUrl) -> tuple[KeyedTable, dict[str, TableColumn]]:
    """With the columns other than its key."""
    reach_keyspace(url)
    columns = KeyedTable(url).columns()
    keys = [name for name, own in columns.items() if own.kind in ("partition_key", "clustering")]
    if [columns.pop(key).type for key in keys] not in (["uuid"], ["timeuuid"]):
        raise FeedrateError(
            f"{quoted(url)} has the primary key {some(keys)}, and not one uuid. {_BY_FUNCTION}"
        )
    return KeyedTable(url, keys[0]), columns


def _column(reading: Reading, option: str, columns: Any, *usual: str) -> str | None:
    """The one that the option names, or else the first of the usual ones."""
    if (name := reading.options.get(option)) and name != "none" and name not in columns:
        raise FeedrateError(f"source option {option}: {unknown('column', name, columns)}")
    return None if name == "none" else name or next((n for n in usual if n in columns), None)


def _metadata(reading: Reading, data: KeyedTable) -> tuple[KeyedTable, dict[str, TableColumn]]:
    """The data table itself, if there is no other."""
    name = reading.options.get("metadata")
    if not name and data.beside(usual := data.url.table.replace("data", "metadata", 1)).columns():
        name = usual
    return _opened(data.url if name in (None, "none") else data.beside(name).url)


def _classes(pairs: set[tuple[Any, Any]]) -> tuple[str, ...]:
    """From each label with its name. Several names may have been joined under one label."""
    names: dict[int, str] = {}
    for label, name in sorted(own for own in pairs if isinstance(own[0], int) and own[1]):
        names[label] = f"{names[label]}, {name}" if label in names else str(name)
    if not names or min(names) < 0 or max(names) >= _MOST_CLASSES:
        return ()
    return tuple(names.get(label, "") for label in range(max(names) + 1))


def _splits(reading: Reading, data: KeyedTable, label: str | None) -> tuple[dict[str, str], str]:
    """The split of each key that is listed, and what lists them."""
    metadata, columns = _metadata(reading, data)
    split = _column(reading, "split_column", columns, "or_split", "split")
    named = [label, "or_label"] if label and {label, "or_label"} <= {*columns} else []
    rows = metadata.scan(*named, *filter(None, [split]))
    if named:
        reading.classes = _classes({(row[0], row[1]) for row in rows.values()})
    if path := reading.options.get("split_file"):
        reading.watch(path)
        return read_split_file(Path(path), data.url), quoted(path)
    stated = {key: row[-1] if split else None for key, row in rows.items()}
    ending = re.search(r"_(val|valid|validation|test)$", data.url.table)
    rest = "unsplit" if any(own is not None for own in stated.values()) else "train"
    rest = ending[1] if ending and rest == "train" else rest
    splits = {key: rest if own in (None, "") else str(own).lower() for key, own in stated.items()}
    return splits, quoted(metadata.url)


def _role(values: list[Any]) -> str:
    """IMAGE, AUDIO or VIDEO, if most of these blobs are that."""
    blobs = [own for own in values if own]
    return next(
        (r for r, is_it in _ROLES.items() if 2 * sum(map(bool, map(is_it, blobs))) > len(blobs)), ""
    )


def _fields(
    columns: dict[str, TableColumn], label: str | None, first: list[Any]
) -> Iterator[tuple[str, str, str]]:
    """Each column's field, its own name, and what its blobs must decode as."""
    blobs = [name for name, own in columns.items() if own.type == "blob" and name != label]
    main = "data" if "data" in blobs else next(iter(blobs), label)
    for place, (name, column) in enumerate(columns.items()):
        role = _role([row[place] for row in first]) if column.type == "blob" else ""
        if name == main:
            field = role or name
        elif name == label:
            field = LABEL if column.type != "blob" else MASK if role == IMAGE else "target"
        else:
            is_taken = name in (*RESERVED, *_ROLES, LABEL, MASK, "target")
            field = as_text(name) + "_" * is_taken
        yield field, name, role


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    data, columns = _opened(url := CassandraUrl.parse(reading.url))
    for name, column in [*columns.items()]:
        if column.type not in ("blob", *_SCALARS):
            yield Skip(name, f"a column of the type {columns.pop(name).type}")
    if not any(column.type == "blob" for column in columns.values()):
        raise FeedrateError(f"{quoted(url)} has no column of blobs. Name the data table.")
    label = _column(reading, "label", columns, LABEL)
    splits, lister = _splits(reading, data, label)
    yield from (Skip(key, f"not listed in {lister}") for key in data.scan() if key not in splits)

    # In the stored order, all that `limit` keeps comes first, and nothing else is fetched.
    keys = sorted(splits, key=partial(shuffle_key, seed=reading.seed))

    @lru_cache(1)
    def block(number: int) -> list[Any]:
        return data.get([*columns], keys[number * _AT_ONCE : (number + 1) * _AT_ONCE])

    fields = [*_fields(columns, label, [*filter(None, block(0))])]
    if "transforms" not in reading.options:
        stored = (own for own in fields if columns[own[1]].type in ("blob", *_INTEGERS))
        layout = {DATABASE: str(url), "key": data.key, "columns": {f: n for f, n, _ in stored}}
        write_json(reading.path / TABLE_LAYOUT, layout)
    reading.found = f"{len(keys):,} rows of {quoted(url)}"

    def values(number: int) -> dict[str, Any]:
        if (row := block(number // _AT_ONCE)[number % _AT_ONCE]) is None:
            raise BadSample(f"{lister} lists it, but {quoted(url)} has no such row")
        for (field, name, _), value in zip(fields, row, strict=True):
            if value is None and field in _ROLES:
                raise BadSample(f"its column {quoted(name)} is null")
        return {
            field: Blob(value, role) if isinstance(value, bytes) else value
            for (field, _, role), value in zip(fields, row, strict=True)
        }

    for number, key in enumerate(keys):
        yield Incoming(key, partial(values, number), splits[key])
