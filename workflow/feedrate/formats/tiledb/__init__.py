"""Dense TileDB arrays over the record number.

A field of fixed shape has an array of its own, `<split>.<field>`, with a dimension for each axis.
The other fields are the attributes of the array `<split>`.
"""

from feedrate.formats.spec import FormatSpec
from feedrate.formats.tiledb import arrays, fetching, layout, reading, writing
from feedrate.formats.variants import COMPRESSIONS

SPEC = FormatSpec(
    name="tiledb",
    display_name="TileDB",
    library="tiledb",
    choose_layout=layout.choose_layout,
    footprint=layout.footprint,
    create=writing.create,
    write_shard=writing.write_shard,
    write_index=writing.write_index,
    row_blocks=layout.row_blocks,
    extend_layout=layout.extend_layout,
    read_shard=reading.read_shard,
    fetcher=fetching.TileFetcher,
    for_tiles=arrays.for_tiles,
    default=True,
    compressions=COMPRESSIONS,
    chunked=True,
)
