"""Names a keyspace or a table in Cassandra or ScyllaDB."""

import re
from dataclasses import dataclass

from feedrate.errors import FeedrateError

CASSANDRA = "cassandra"  # the scheme, the format, the kind of source, and the storage in a report
_CASSANDRA_URL = re.compile(
    r"(?i:cassandra)://([\w.-]+|\[[\da-fA-F:]+\])(?::(\d{1,5}))?/(\w+)(?:/(\w+))?/?", re.ASCII
)


def cql_name(name: str) -> str:
    """Any name, as CQL takes it literally."""
    return '"' + name.replace('"', '""') + '"'


def is_cassandra_url(value: object) -> bool:
    return str(value).lower().startswith(f"{CASSANDRA}://")


@dataclass(frozen=True)
class CassandraUrl:
    host: str
    port: int
    keyspace: str
    table: str = ""

    @classmethod
    def parse(cls, url: object) -> "CassandraUrl":
        """Its errors do not show the URL, which may hold a secret."""
        if "@" in str(url):
            raise FeedrateError(
                "a Cassandra URL takes no credentials. Set CASSANDRA_USERNAME and "
                "CASSANDRA_PASSWORD, or CASSANDRA_CREDENTIALS"
            )
        match = _CASSANDRA_URL.fullmatch(str(url))
        if not match or not 0 < (port := int(match[2] or 9042)) < 1 << 16:
            raise FeedrateError(
                "expected cassandra://host:port/keyspace, and for a source also /table. Those "
                "names have only letters, digits and _"
            )
        return cls(match[1], port, match[3], match[4] or "")

    def __str__(self) -> str:
        return f"{CASSANDRA}://{self.host}:{self.port}/{self.keyspace}/{self.table}".rstrip("/")

    @property
    def cql(self) -> str:
        """The table, in a statement."""
        return f"{cql_name(self.keyspace)}.{cql_name(self.table)}"
