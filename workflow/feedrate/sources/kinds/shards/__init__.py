"""Shards that the user has already: tar, TFRecord and RecordIO."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from feedrate.records.table import Table
    from feedrate.sources.reading import Reading


def as_they_stand(kind: str, reading: "Reading", work: Path, limit: int | None) -> "Table":
    """The table of the format `existing`: the source's own order, and a group for each file.

    Given the `reading` of an earlier scan, it does not survey the files again.
    """
    from feedrate.sources.kinds.shards.standing import table_of

    return table_of(kind, reading, work, limit)
