import making
from feedrate.formats.options import Options
from plugins import conforming


def test_on_s3_it_reads_gzipped_shards_and_fetches_no_epoch_ahead(prefix, out):
    plugin = conforming.installed("spdl")
    table = making.table_of(out, [making.jpeg(n) for n in range(40)], [1] * 40)
    storage, options = prefix / "it's [a] é #1 100%", Options(compression="gzip")
    folder = making.convert(table, "tar", out, table.bytes // 4, options=options, storage=storage)
    outcome = conforming.check(conforming.subject(folder, plugin, "raw"))
    assert outcome.status == "ok", outcome.reason
    assert table.bytes / 2 < outcome.value["first_epoch_bytes"] < 1.1 * table.bytes
