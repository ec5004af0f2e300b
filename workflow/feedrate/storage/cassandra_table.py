"""A table whose rows are fetched by a key of the type uuid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from uuid import UUID

from numpy.typing import NDArray

from feedrate.errors import FeedrateError, StorageError, quoted, some
from feedrate.storage.cassandra_url import CassandraUrl, cql_name
from feedrate.storage.cql import cql_session

DATABASE = "database"  # in a dataset's layout: the URL of the table that has its payloads
ROWS_AT_ONCE = 512  # requests in flight
_REACHING_S = 3.0


class TableColumn(NamedTuple):
    kind: str  # partition_key, clustering, static or regular
    type: str


def keys_name(split_key: str) -> str:
    return f"{split_key}.keys.npy"


def key_texts(keys: NDArray[Any]) -> list[str]:
    """From keys of 16 bytes."""
    return [str(UUID(bytes=own)) for own in keys.tolist()]


@dataclass(frozen=True)
class KeyedTable:
    url: CassandraUrl
    key: str = "id"

    @classmethod
    def of_layout(cls, layout: dict[str, Any]) -> "KeyedTable":
        return cls(CassandraUrl.parse(layout[DATABASE]), layout["key"])

    def beside(self, table: str) -> "KeyedTable":
        return replace(self, url=replace(self.url, table=table))

    def columns(self) -> dict[str, TableColumn]:
        """None, if there is no such table."""
        query = (
            "SELECT column_name, kind, type FROM system_schema.columns "
            "WHERE keyspace_name = ? AND table_name = ?"
        )
        rows = cql_session(self.url).rows(query, self.url.keyspace, self.url.table)
        return {name: TableColumn(*about) for name, *about in rows}

    def scan(self, *columns: str) -> dict[str, tuple[Any, ...]]:
        """These columns of every row, by its key."""
        query = f"SELECT {', '.join(map(cql_name, (self.key, *columns)))} FROM {self.url.cql}"
        return {str(row[0]): row[1:] for row in cql_session(self.url).rows(query)}

    def by_key(self, columns: Sequence[str]) -> str:
        """The statement that selects these columns of one row."""
        names = ", ".join(map(cql_name, columns))
        return f"SELECT {names} FROM {self.url.cql} WHERE {cql_name(self.key)} = ?"

    def get(self, columns: Sequence[str], keys: Sequence[str]) -> list[tuple[Any, ...] | None]:
        """None for a row that is missing. One replica may lag, so a quorum must say that."""
        session, query = cql_session(self.url), self.by_key(columns)
        found = session.each(query, ([key] for key in keys), quorum=False)
        if missing := [n for n, rows in enumerate(found) if not rows]:
            for n, rows in zip(
                missing, session.each(query, ([keys[n]] for n in missing)), strict=True
            ):
                found[n] = rows
        return [rows[0] if rows else None for rows in found]

    def require(self, columns: Sequence[str], keys: Sequence[str]) -> list[tuple[Any, ...]]:
        rows = self.get(columns, keys)
        for key in (key for key, row in zip(keys, rows, strict=True) if row is None):
            raise FeedrateError(f"{quoted(self.url)} has no row {key}")
        return [row for row in rows if row is not None]


def tables_in(url: CassandraUrl, patience_s: float = 0) -> dict[str, str]:
    """The comment of each table in the keyspace."""
    query = "SELECT table_name, comment FROM system_schema.tables WHERE keyspace_name = ?"
    return {
        row[0]: row[1] for row in cql_session(url).rows(query, url.keyspace, patience_s=patience_s)
    }


def reach_keyspace(url: CassandraUrl) -> None:
    """Raise soon, unless the server lets us in and has what the URL names."""
    query = "SELECT keyspace_name FROM system_schema.keyspaces"
    known = sorted(row[0] for row in cql_session(url).rows(query, patience_s=_REACHING_S))
    what, name = "keyspace", url.keyspace
    if name in known and url.table:
        what, name, known = "table", url.table, sorted(tables_in(url))
    if name not in known:
        others = some([own for own in known if not own.startswith("system")], 10) or "none"
        raise StorageError(f"{quoted(url)}: there is no {what} {quoted(name)}. There are {others}.")
