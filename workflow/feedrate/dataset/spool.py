"""A source's payloads in a temporary file, so that several formats cost one read of it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feedrate.records.table import Origin, Table
from feedrate.storage import S3Path
from feedrate.storage.mounts import file_system, is_served


def is_slow(table: Table) -> bool:
    """From a local disk, the page cache serves every read but the first."""
    root = table.root
    return isinstance(root, S3Path) or (root is not None and is_served(file_system(root)))


@contextmanager
def spooled(table: Table, start: int, stop: int, folder: Path) -> Iterator[None]:
    """Reads these records now. Inside, the table gives them without touching the source."""
    places: dict[Origin, int] = {}
    with tempfile.TemporaryFile(dir=folder) as file:
        for row, record in table.records(start, stop, table.schema.payloads):
            for name, data in record.items():
                places[row.values[name]] = file.tell()
                file.write(data)
        file.flush()
        table.spool = lambda origin: os.pread(file.fileno(), origin.size, places[origin])
        try:
            yield
        finally:
            table.spool = None
