"""A Zarr v3 group with a sub-group for each split. Uncompressed chunks have spans.

Bytes, text and arrays of varying shape are *flat*: `<field>/data` holds them back to back, and
`<field>/start` and `<field>/length` say where. Numbers and arrays of fixed shape are *dense*.
"""

from feedrate.formats.zarr.archive import write_tail
from feedrate.formats.zarr.fetching import chunk_bytes, fetched_files, filler
from feedrate.formats.zarr.index import write_index
from feedrate.formats.zarr.layout import choose_layout, footprint, joined_file
from feedrate.formats.zarr.reading import open_split, read_columns, read_shard
from feedrate.formats.zarr.writing import write_shard

__all__ = [
    "choose_layout",
    "chunk_bytes",
    "fetched_files",
    "filler",
    "footprint",
    "joined_file",
    "open_split",
    "read_columns",
    "read_shard",
    "write_index",
    "write_shard",
    "write_tail",
]
LIBRARY = "zarr"
