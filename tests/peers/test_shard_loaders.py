"""What the peers that read our shards must do, beyond the conformance suite."""

import os
from dataclasses import replace

import pytest
from PIL import Image

import conforming
import making
from feedrate.bench import plugin_hosts
from feedrate.bench.trial_config import search_space
from feedrate.formats.variants import Options
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming

OWN_DECODER = {"tfdata": {}, "spdl": {"decoder": "ffmpeg"}}


@pytest.fixture(scope="module", params=OWN_DECODER)
def plugin(request):
    yield conforming.installed(request.param)
    plugin_hosts.close()


def sharded(plugin, table, out, **options):
    return making.convert(table, plugin.module.FORMATS[1], out, table.bytes // 3, **options)


def assert_delivers(folder, plugin, workload, **options):
    outcome = conforming.check(conforming.subject(folder, plugin, workload, **options))
    assert outcome.status == "ok", outcome.reason


def test_gzipped_shards_keep_absent_and_empty_values_apart(plugin, out):
    rows = Field("rows", "array", dtype="<u8", shape=(2,))
    schema = Schema((Field("blob", "bytes", optional=True), rows))
    blobs = [{"blob": b""}, {}, {"blob": b"x\0"}] * 7
    records = (
        Incoming(f"r{n}", own | {"rows": rows.from_bytes(bytes([n]) * 16)})
        for n, own in enumerate(blobs)
    )
    table = making.spool(records, schema, out / "staging", out / "table")
    folder = sharded(plugin, table, out, options=Options(compression="gzip"))
    for workload in ("raw", "train"):
        assert_delivers(folder, plugin, workload)


def test_its_own_decoder_gives_turned_odd_and_large_images_as_pillow_does(plugin, source, out):
    picture, files = making.picture(0, (97, 61)), {}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
        files[f"{orientation}.jpg"] = making.encoded(picture, exif=exif)
    files["turned.png"] = making.encoded(picture, "PNG", exif=exif)
    files["damaged exif.jpg"] = making.encoded(picture, exif=b"Exif\0\0nonsense", dpi=(72, 72))
    for mode in ("L", "CMYK"):
        files[f"{mode}.jpg"] = making.encoded(picture.convert(mode))
    for side in (603, 1205, 2101):
        files[f"{side}.jpg"] = making.encoded(picture.resize((side + 6, side)))
    making.write_files(source, {f"class{len(name) % 2}/{name}": d for name, d in files.items()})
    folder = sharded(plugin, making.scan(source, out)[0], out)
    for workload in ("train", "eval"):
        assert_delivers(folder, plugin, workload, settings=OWN_DECODER[plugin.name])


def _after_a_break(one):
    task = replace(one, settings=search_space(one).first_guess).task()
    with one.adapter.feed(task) as feed:
        next(iter(feed))
        return [sorted(n for batch in feed for n in batch["index"].tolist()) for _ in range(2)]


def test_an_epoch_that_is_broken_off_leaves_nothing_for_the_next(plugin, out):
    folder = sharded(plugin, making.table_of(out, [b"%d" % n for n in range(50)]), out)
    outcome = conforming.run(_after_a_break, conforming.subject(folder, plugin, "raw"))
    assert outcome.value == [[*range(50)]] * 2, outcome.reason


def _with_a_shard_cut(one, path, size):
    task = replace(one, settings=search_space(one).first_guess).task()
    os.truncate(path, size)
    with one.adapter.feed(task) as feed:
        return len([*feed])


@pytest.mark.parametrize("share", [0, 0.75])
def test_a_shard_that_is_cut_short_is_an_error(plugin, share, out):
    folder = sharded(plugin, making.table_of(out, [bytes([n]) * 50_000 for n in range(3)]), out)
    path = min(folder.glob(f"*.{plugin.module.FORMATS[1]}"))
    one = conforming.subject(folder, plugin, "raw")
    outcome = conforming.run(_with_a_shard_cut, one, path, int(share * path.stat().st_size))
    assert outcome.status == "failed"
