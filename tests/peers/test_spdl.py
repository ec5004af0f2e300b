import conforming
import making
from feedrate.dataset.manifest import Manifest
from feedrate.formats.variants import Options


def test_on_s3_an_epoch_asks_for_each_gzipped_shard_once(prefix, out):
    plugin = conforming.installed("spdl")
    table = making.table_of(out, [making.jpeg(n) for n in range(40)], [1] * 40)
    storage, options = prefix / "it's [a] é #1 100%", Options(compression="gzip")
    folder = making.convert(table, "tar", out, table.bytes // 4, options=options, storage=storage)
    outcome = conforming.check(conforming.subject(folder, plugin, "raw"))
    assert outcome.status == "ok", outcome.reason
    assert table.bytes / 2 < outcome.value["first_epoch_bytes"] < 1.1 * table.bytes
    assert outcome.value["first_epoch_requests"] == len(Manifest.load(folder).shards)
