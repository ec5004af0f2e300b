"""A table of Cassandra or ScyllaDB, with a blob for each key. A record's name is its key."""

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
from feedrate.sources.questions import Question
from feedrate.sources.reading import AUDIO, IMAGE, VIDEO, Blob, Incoming, Reading, Skip
from feedrate.sources.scan.order import shuffle_key
from feedrate.sources.scan.skipped import as_text
from feedrate.sources.splitting import LOOSE_SPLIT, split_named, usual_name
from feedrate.storage.cassandra_table import DATABASE, KeyedTable, TableColumn, reach_keyspace
from feedrate.storage.cassandra_url import CassandraUrl

_INTEGERS = ("int", "bigint", "smallint", "tinyint")
_TEXTS = ("text", "ascii")
_SCALARS = (*_INTEGERS, "float", "double", *_TEXTS)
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


def _splits(
    reading: Reading, data: KeyedTable, label: str | None
) -> tuple[dict[str, str], Path | CassandraUrl]:
    """The split of each key that is listed, and what lists them: a file, or a table."""
    metadata, columns = _metadata(reading, data)
    split = _column(reading, "split_column", columns, "or_split", "split")
    named = [label, "or_label"] if label and {label, "or_label"} <= {*columns} else []
    rows = metadata.scan(*named, *filter(None, [split]))
    if named:
        reading.classes = _classes({(row[0], row[1]) for row in rows.values()})
    if path := reading.options.get("split_file"):
        reading.watch(path)
        return read_split_file(Path(path), data.url), Path(path)
    stated = {key: row[-1] if split else None for key, row in rows.items()}
    rest = LOOSE_SPLIT if any(own not in (None, "") for own in stated.values()) else ""
    rest = rest or split_named(data.url.table) or "train"
    splits = {
        key: rest if own in (None, "") else usual_name(str(own)) for key, own in stated.items()
    }
    return splits, metadata.url


def _role(values: list[Any]) -> str:
    """IMAGE, AUDIO or VIDEO, if most of these blobs are that."""
    blobs = [own for own in values if own]
    return next(
        (r for r, is_it in _ROLES.items() if 2 * sum(map(bool, map(is_it, blobs))) > len(blobs)), ""
    )


def _main_column(reading: Reading, blobs: list[str]) -> str:
    """That of the samples."""
    if main := _column(reading, "data_column", blobs, "data", *_ROLES):
        return main
    if len(blobs) > 1:
        answers = {f"the samples are in {quoted(name)}": {"data_column": name} for name in blobs}
        raise Question(f"it has the columns of blobs {some(blobs)}.", answers)
    return blobs[0]


def _fields(
    columns: dict[str, TableColumn], main: str, label: str | None, first: list[Any]
) -> Iterator[tuple[str, str, str]]:
    """Each column's field, its own name, and what its blobs must decode as."""
    roles = {
        name: _role([row[place] for row in first]) if column.type == "blob" else ""
        for place, (name, column) in enumerate(columns.items())
    }
    fields = {main: roles[main] or main}
    if label and label != main:
        is_blob = columns[label].type == "blob"
        fields[label] = LABEL if not is_blob else MASK if roles[label] == IMAGE else "target"
    for name in columns:
        field = as_text(name)
        while name not in fields and field in (*RESERVED, LABEL, *fields.values()):
            field += "_"
        yield fields.setdefault(name, field), name, roles[name]


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    data, columns = _opened(url := CassandraUrl.parse(reading.url))
    for name, column in [*columns.items()]:
        if column.type not in ("blob", *_SCALARS):
            yield Skip(name, f"a column of the type {columns.pop(name).type}")
    if not any(column.type == "blob" for column in columns.values()):
        raise FeedrateError(f"{quoted(url)} has no column of blobs. Name the data table.")
    label = _column(reading, "label", columns, LABEL)
    blobs = [name for name, column in columns.items() if column.type == "blob"]
    main = _main_column(reading, [name for name in blobs if name != label] or blobs)
    splits, lister = _splits(reading, data, label)
    # The names of classes are numbered, so all are needed, whatever `limit` keeps.
    texts = [label] if label and columns[label].type in _TEXTS else []
    names = data.scan(*texts) if texts or lister != url else {}
    yield from (Skip(key, f"not listed in {quoted(lister)}") for key in names if key not in splits)

    # In the stored order, all that `limit` keeps comes first, and nothing else is fetched.
    keys = sorted(splits, key=partial(shuffle_key, seed=reading.seed))

    @lru_cache(1)
    def block(number: int) -> list[Any]:
        return data.get([*columns], keys[number * _AT_ONCE : (number + 1) * _AT_ONCE])

    fields = [*_fields(columns, main, label, [*filter(None, block(0))])]
    if "transforms" not in reading.options:
        stored = (own for own in fields if columns[own[1]].type in ("blob", *_INTEGERS))
        layout = {DATABASE: str(url), "key": data.key, "columns": {f: n for f, n, _ in stored}}
        write_json(reading.path / TABLE_LAYOUT, layout)
    reading.found = f"{len(keys):,} rows of {quoted(url)}"

    def value(number: int, place: int) -> Any:
        if (row := block(number // _AT_ONCE)[number % _AT_ONCE]) is None:
            raise BadSample(f"{quoted(lister)} lists it, but {quoted(url)} has no such row")
        _, name, role = fields[place]
        if row[place] is None and name == main:
            raise BadSample(f"its column {quoted(name)} is null")
        return Blob(row[place], role) if isinstance(row[place], bytes) else row[place]

    for number, key in enumerate(keys):
        values = {field: partial(value, number, place) for place, (field, *_) in enumerate(fields)}
        yield Incoming(
            key, values | dict(zip([LABEL], names.get(key, ()), strict=False)), splits[key]
        )
