"""A Zarr v3 group with a sub-group for each split. Uncompressed chunks have spans.

Bytes, text and arrays of varying shape are *flat*: `<field>/data` holds them back to back, and
`<field>/start` and `<field>/length` say where. Numbers and arrays of fixed shape are *dense*.
"""

from feedrate.formats.spec import FormatSpec
from feedrate.formats.variants import COMPRESSIONS, STORES
from feedrate.formats.zarr import archive, arrays, fetching, index, layout, reading, writing

SPEC = FormatSpec(
    name="zarr",
    display_name="Zarr",
    library="zarr",
    choose_layout=layout.choose_layout,
    footprint=layout.footprint,
    is_whole=archive.is_whole,
    write_shard=writing.write_shard,
    join_shards=archive.join_shards,
    write_index=index.write_index,
    row_blocks=layout.row_blocks,
    extend_layout=layout.extend_layout,
    read_shard=reading.read_shard,
    fetcher=fetching.ChunkFetcher,
    for_tiles=arrays.for_tiles,
    default=True,
    compressions=COMPRESSIONS,
    stores=STORES,
    chunked=True,
)
