"""Rows in Cassandra or ScyllaDB, fetched by key. The dataset's folder has only the indices."""

from feedrate.formats.cassandra import rows, writing
from feedrate.formats.spec import FormatSpec
from feedrate.storage.cql import missing_driver

SPEC = FormatSpec(
    name="cassandra",
    display_name="Cassandra",
    library="acsylla",
    obstacle=missing_driver,
    choose_layout=writing.choose_layout,
    footprint=rows.footprint,
    create=writing.create,
    is_whole=writing.is_whole,
    write_shard=writing.write_shard,
    write_index=writing.write_index,
    went_live=writing.retire_rows,
    row_blocks=writing.row_blocks,
    read_shard=rows.read_shard,
    fetcher=rows.RowFetcher,
    in_database=True,
    takes_variants=False,
    direct_reads=False,
)
