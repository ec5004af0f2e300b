"""Writes a data table and a metadata table, as CRS4's plugin for DALI has them.

A row's key is a hash of the record, so a row never changes, and all versions of a dataset share
the tables. Only tables that have the dataset's mark as their comment are ever changed or dropped.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

import xxhash

from feedrate import console
from feedrate.durable import StoredFile, fingerprint
from feedrate.errors import FeedrateError, Unsupported, quoted
from feedrate.formats.cassandra.rows import MOST_ROWS, load_keys, note_spans, store_keys
from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import Receipts, WritePlan, WrittenShard
from feedrate.formats.variants import Options
from feedrate.records.fields import LABEL, MASK, Schema
from feedrate.records.shards import Shard
from feedrate.records.table import Origin, Row, Table, same_value
from feedrate.sequences import batched
from feedrate.storage import Location
from feedrate.storage.cassandra_table import DATABASE, KeyedTable, key_texts, tables_in
from feedrate.storage.cassandra_url import CassandraUrl, cql_name
from feedrate.storage.cql import cql_session

_TYPES = {"bytes": "blob", "array": "blob", "int": "bigint", "float": "double", "text": "text"}
_ABOUT = {"name": "text", "or_label": "text", "or_split": "text"}  # in the metadata
_USUAL_LIMIT, _ROW_OVERHEAD = 16 << 20, 1024
_UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_RETIRED_S = 24 * 3600


def _columns(schema: Schema) -> dict[str, str]:
    """Of the data table, by field."""
    main = schema.main or next(iter(schema.payloads))
    found = {field.name: f"field_{field.key}" for field in schema.payloads} | {main.name: "data"}
    if schema.label or (MASK in found and main.name != MASK):
        found[LABEL if schema.label else MASK] = LABEL
    return found


def _scalars(schema: Schema) -> dict[str, str]:
    return {f.name: LABEL if f is schema.label else f"field_{f.key}" for f in schema.scalars}


def _types(schema: Schema, columns: dict[str, str]) -> dict[str, str]:
    kinds = {f.name: "int" if f is schema.label else _TYPES[f.kind] for f in schema.fields}
    return {column: kinds[name] for name, column in columns.items()}


def _largest_row(url: CassandraUrl) -> int:
    """ScyllaDB does not tell, and nor does Cassandra to every role."""
    query = "SELECT value FROM system_views.settings WHERE name = 'max_mutation_size'"
    try:
        ((stated,),) = cql_session(url).each(query, [()], quorum=False)[0]
    except (FeedrateError, ValueError):
        return _USUAL_LIMIT
    match = re.fullmatch(r"(\d+)(B|[KMG]iB)", stated or "")
    return int(match[1]) * _UNITS[match[2]] if match else _USUAL_LIMIT


def _refuse_misfits(table: Table, limit: int) -> None:
    for row in table.rows():
        payloads = sum(own.size for own in row.values.values() if isinstance(own, Origin))
        texts = sum(len(own.encode()) for own in row.values.values() if isinstance(own, str))
        if (size := max(payloads, texts)) + _ROW_OVERHEAD > limit:
            raise Unsupported(
                f"{quoted(row.name)} has {console.size(size)}, and the server takes rows of under "
                f"{console.size(limit)}. Raise its max_mutation_size"
            )
        if any("\0" in own for own in (row.name, *row.values.values()) if isinstance(own, str)):
            raise Unsupported(
                f"{quoted(row.name)} has a NUL in its text, where the driver would cut"
            )
        if table.schema.label and not -(2**31) <= row.values.get(LABEL, 0) < 2**31:
            raise Unsupported(f"the label of {quoted(row.name)} needs more than a column's 32 bits")


def table_mark(owner: str, folder: Location) -> str:
    """With the folder in it, a copy of an outdir does not write into the original's tables."""
    return f"feedrate {fingerprint(owner, folder)}"


def choose_layout(plan: WritePlan, options: Options) -> dict[str, Any]:
    assert options.server
    url, schema = CassandraUrl.parse(options.server), plan.table.schema
    _refuse_misfits(plan.table, _largest_row(url))
    columns, scalars = _columns(schema), _scalars(schema)
    mark = table_mark(plan.owner, plan.folder)
    form = fingerprint(url, mark, _types(schema, columns), _types(schema, scalars), columns)
    token, live = fingerprint(form, plan.table.id), plan.live.layout if plan.live else {}
    if live.get("form") == form:
        token = live["metadata"].removeprefix("metadata_")
    return {
        DATABASE: str(replace(url, table=f"data_{token}")),
        "metadata": f"metadata_{token}",
        "key": "id",
        "columns": columns,
        "scalars": scalars,
        "mark": mark,
        "form": form,
    }


def _tables(layout: dict[str, Any]) -> tuple[KeyedTable, KeyedTable]:
    return (data := KeyedTable.of_layout(layout)), data.beside(layout["metadata"])


def create(plan: WritePlan) -> None:
    """A dataset that replaces another drops that one's tables."""
    layout, schema, (data, metadata) = plan.layout, plan.table.schema, _tables(plan.layout)
    session, comments, mark = cql_session(data.url), tables_in(data.url), layout["mark"]
    wanted = {
        data.url.table: _types(schema, layout["columns"]),
        metadata.url.table: _types(schema, layout["scalars"]) | _ABOUT,
    }
    for name in (name for name in wanted if comments.get(name, mark) != mark):
        raise FeedrateError(
            f"{quoted(data.beside(name).url)} exists, and feedrate did not make it."
        )
    for name in () if plan.live else comments:
        if comments[name] == mark and name not in wanted:
            session.each(f"DROP TABLE IF EXISTS {data.beside(name).url.cql}", [()])
    for name in (name for name in wanted if name not in comments):
        columns = "".join(f", {cql_name(column)} {kind}" for column, kind in wanted[name].items())
        session.each(
            f"CREATE TABLE IF NOT EXISTS {data.beside(name).url.cql} "
            f"(id uuid PRIMARY KEY{columns}) "
            f"WITH comment = '{mark}' AND compression = {{'enabled': 'false'}}",
            [()],
        )


def _key(record_id: int, row: Row) -> UUID:
    values = {n: own.checksum if isinstance(own, Origin) else own for n, own in row.values.items()}
    content = json.dumps([record_id, row.name, row.split, values], sort_keys=True)
    return UUID(bytes=xxhash.xxh3_128_digest(content.encode()), version=4)


def _keys(table: Table, shard: Shard) -> Iterator[UUID]:
    ids = table.ids(shard.start, shard.stop).tolist()
    return map(_key, ids, table.rows(shard.start, shard.stop))


def _insert(table: KeyedTable, columns: Sequence[str], rows: Any, seconds: int = 0) -> None:
    """Each row starts with its key. With `seconds`, the rows expire."""
    names, places = ", ".join(map(cql_name, (table.key, *columns))), ", ?" * len(columns)
    statement = f"INSERT INTO {table.url.cql} ({names}) VALUES (?{places}) USING TTL {seconds}"
    cql_session(table.url).each(statement, rows)


def _holds(found: tuple[Any, ...] | None, fields: Iterable[str], row: Row) -> bool:
    """`found` starts with the key."""
    return found is not None and all(map(same_value, map(row.values.get, fields), found[1:]))


def is_whole(plan: WritePlan, shard: Shard, written: WrittenShard) -> bool:
    pairs = zip(_keys(plan.table, shard), plan.table.rows(shard.start, shard.stop), strict=True)
    for some in batched(pairs, plan.table.rows_at_once(MOST_ROWS)):
        for table, part in zip(_tables(plan.layout), ("columns", "scalars"), strict=True):
            columns = plan.layout[part]
            found = table.get([table.key, *columns.values()], [str(key) for key, _ in some])
            if not all(
                _holds(own, columns, row) for own, (_, row) in zip(found, some, strict=True)
            ):
                return False
    return True


def row_blocks(live: DatasetInfo, table: Table) -> list[int] | None:
    """Shards stay if the tables still list their rows, and have the data of each one's first."""
    data, metadata = _tables(live.layout)
    if not {data.url.table, metadata.url.table} <= {*tables_in(data.url)}:
        return None
    keys = [key for split in live.splits for key in key_texts(load_keys(live, split))]
    firsts = data.get([data.key], [keys[shard.start] for shard in live.shards])
    return [] if None not in firsts and metadata.scan().keys() >= {*keys} else None


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    """The data comes first, so that the metadata never lists a row that is not there."""
    table, written, (data, metadata) = plan.table, WrittenShard(), _tables(plan.layout)
    columns, scalars = plan.layout["columns"], plan.layout["scalars"]
    classes = dict(enumerate(table.schema.classes))
    pairs = zip(_keys(table, shard), table.records(shard.start, shard.stop), strict=True)
    for some in batched(pairs, table.rows_at_once(MOST_ROWS)):
        payloads, about = [], []
        for key, (row, record) in some:
            payloads.append([str(key), *map(record.get, columns)])
            names = (row.name, classes.get(record.get(LABEL)) or None, row.split)  # type: ignore[arg-type]
            about.append([str(key), *map(record.get, scalars), *names])
            note_spans(written, table.schema.payloads, row)
        _insert(data, [*columns.values()], payloads)
        _insert(metadata, [*scalars.values(), *_ABOUT], about)
    return written


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    return [
        store_keys(
            plan, split, (k.bytes for s in plan.shards_in(split) for k in _keys(plan.table, s))
        )
        for split in plan.table.splits
    ]


def retire_rows(info: DatasetInfo) -> None:
    """Those that only earlier versions have. Their data stays for a day, for open readers."""
    (data, metadata), columns = _tables(info.layout), [*info.layout["columns"].values()]
    gone = {*metadata.scan()}
    for split in info.splits:
        gone.difference_update(key_texts(load_keys(info, split)))
    deletion = f"DELETE FROM {metadata.url.cql} WHERE {cql_name(metadata.key)} = ?"
    for keys in batched(gone, info.table.rows_at_once(MOST_ROWS)):
        rows = zip(keys, data.get(columns, keys), strict=True)
        _insert(data, columns, [[key, *row] for key, row in rows if row], _RETIRED_S)
        cql_session(data.url).each(deletion, ([key] for key in keys))
