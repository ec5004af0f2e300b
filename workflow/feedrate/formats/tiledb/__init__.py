"""Dense TileDB arrays over the record number.

A field of fixed shape has an array of its own, `<split>.<field>`, with a dimension for each axis.
The other fields are the attributes of the array `<split>`.
"""

from feedrate.formats.tiledb.creating import create
from feedrate.formats.tiledb.fetching import chunk_rows, fetched_files, filler
from feedrate.formats.tiledb.layout import choose_layout, footprint
from feedrate.formats.tiledb.reading import open_split, range_reader, read_shard
from feedrate.formats.tiledb.writing import write_index, write_shard

__all__ = [
    "choose_layout",
    "chunk_rows",
    "create",
    "fetched_files",
    "filler",
    "footprint",
    "open_split",
    "range_reader",
    "read_shard",
    "write_index",
    "write_shard",
]
LIBRARY = "tiledb"
