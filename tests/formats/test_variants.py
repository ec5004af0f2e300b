"""A variant of a format keeps the format's promises, and the format's own library reads it."""

import gzip
import os
import shutil
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import feedrate
from feedrate.dataset.convert import Conversion
from feedrate.dataset.verify import verify
from feedrate.errors import FeedrateError, Unsupported
from feedrate.formats import decompression, spec_of, tar, tfrecord
from feedrate.formats.tiledb.reading import Arrays
from feedrate.formats.variants import COMPRESSIONS, STORES, Options
from feedrate.formats.zarr.reading import open_split
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from making import FORMATS, MAGIC, contents, convert, snapshot, spool, table_of
from running import command, stamps

GZIP, ZIP = Options("gzip"), Options(None, 2000, "zip")
VARIANTS = [
    ("tar", GZIP),
    ("tfrecord", GZIP),
    *(("zarr", Options(c, 2000, store)) for store in STORES for c in (None, *COMPRESSIONS)),
    *(("tiledb", Options(c, 2000)) for c in (None, *COMPRESSIONS)),
]
# One for each way of writing and fetching.
KINDS = [
    ("tar", GZIP),
    ("tfrecord", GZIP),
    ("zarr", Options("lz4", 2000)),
    ("zarr", Options("zstd", 2000, "sharded")),
    ("zarr", Options("gzip", 2000, "zip")),
    ("tiledb", Options("zstd")),
]
_random = np.random.default_rng(0)
PAYLOADS = [b"", b"\0", bytes(4500), b"1234" + MAGIC, _random.bytes(5000)]
PAYLOADS += [_random.bytes(400) * 2 for _ in range(10)]
EXPECTED = {f"r{n}": (data, n) for n, data in enumerate(PAYLOADS)}
SHARD = 6000


def refusal(format, options):
    return spec_of(format).refusal(options)


def each(variants):
    names = ["-".join(map(str, filter(None, (f, *vars(o).values())))) for f, o in variants]
    return pytest.mark.parametrize(("format", "options"), variants, ids=names)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return table_of(tmp_path_factory.mktemp("table"), PAYLOADS, [*range(len(PAYLOADS))])


@pytest.fixture(scope="module")
def samples(table):
    return [EXPECTED[name] for name in table.column("name")]


@pytest.fixture(scope="module")
def made(table, tmp_path_factory):
    """Each variant is converted once. A test that changes one must copy it."""
    folders = {}

    def folder(format, options):
        if (format, options) not in folders:
            out = tmp_path_factory.mktemp(format)
            folders[format, options] = convert(table, format, out, SHARD, options=options)
        return folders[format, options]

    return folder


def test_a_refusal_is_one_clause(table, out):
    assert not any(refusal(format, options) for format, options in VARIANTS)
    assert not any(refusal(format, Options()) for format in FORMATS)
    assert refusal("tar", Options(chunk_size=1)) == "tar takes no chunk_size"
    assert refusal("tar", Options("lz4")) == "tar takes compression gzip, not lz4"
    assert refusal("tiledb", Options(store="zip")) == "tiledb takes no store"
    assert "from 1 byte" in refusal("zarr", Options(chunk_size=0))
    with pytest.raises(Unsupported, match="recordio takes no compression"):
        convert(table, "recordio", out, options=GZIP)


def test_the_default_store_by_name_is_the_default(made):
    plain, named = made("zarr", Options()), made("zarr", Options(store="directory"))
    assert snapshot(plain) == snapshot(named)


@each(VARIANTS)
def test_a_moved_variant_opens_and_loads_in_threads(made, samples, tmp_path, format, options):
    folder = shutil.copytree(made(format, options), tmp_path / "else where")
    dataset = feedrate.open(folder)
    assert contents(folder) == EXPECTED
    assert dataset.manifest.layout.get("compression") == options.compression
    found = {
        int(index): bytes(batch["image"][position])
        for batch in feedrate.Loader(folder, 4, "raw", threads=4)
        for position, index in enumerate(batch["index"])
    }
    assert found == {index: data for index, (data, _) in enumerate(samples)}


@pytest.mark.slow
@each([*KINDS, ("zarr", Options(None, 50, "sharded")), ("zarr", Options(None, 50, "zip"))])
def test_every_kind_of_field_comes_back_exactly(out, format, options):
    fields = (
        *(Field(kind, kind) for kind in ("bytes", "array", "int", "float", "text")),
        Field("fixed", "array", dtype="<i2", shape=(2, 5)),
        Field("never", "bytes"),
    )
    records = []
    for n in range(14):
        values = {"bytes": PAYLOADS[n], "array": np.arange(n), "int": -n, "float": n / 3}
        values |= {"text": "深" * n, "fixed": np.full((2, 5), n, "<i2")}
        kept = {name: v for k, (name, v) in enumerate(values.items()) if n and (n + k) % 4}
        records.append(Incoming(str(n), kept, "train" if n < 12 else "Odd split"))
    table = spool(records, Schema(fields), out / "staging", out / "samples.parquet")
    folder = convert(table, format, out, 4000, options=options)
    for split in table.splits:
        for record in feedrate.open(folder, split.name):
            expected = records[int(record.pop("name"))].values
            np.testing.assert_equal(record, expected)


@each([*((format, Options()) for format in FORMATS), *VARIANTS])
def test_data_files_are_all_that_a_read_needs(made, samples, tmp_path, format, options):
    folder = shutil.copytree(made(format, options), tmp_path / "copy")
    dataset, field = feedrate.open(folder), Field("image", "bytes")
    names = list(dataset.table.column("name"))
    indices = np.array([names.index(name) for name in ("r4", "r3", "r3", "r0")])
    paths = dataset.data_files(indices)
    assert len(set(paths)) == len(paths) and all(map(os.path.isfile, paths))
    assert dataset.data_files(indices[:0]) == []
    for name in snapshot(folder):
        ours = name.startswith("_feedrate") or "__schema" in name or "__commits" in name
        if not ours and os.fsencode(folder / name) not in paths:
            (folder / name).unlink()
    if format == "tiledb":  # it opens every fragment that has a commit
        for commit in folder.glob("train/__commits/*"):
            if not any((folder / "train/__fragments" / commit.stem).iterdir()):
                commit.unlink()
    expected = b"".join(samples[index][0] for index in indices)
    data = memoryview(bytearray(len(expected)))
    dataset.read_into(field, indices, data)
    assert data == expected


@each(KINDS[:-1])
def test_a_variant_has_the_same_bytes_whatever_the_parts(made, table, out, format, options):
    again = convert(table, format, out, SHARD, parts=3, options=options)
    assert snapshot(again) == snapshot(made(format, options))


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


@each(KINDS)
@pytest.mark.parametrize("damage", [flip, halve, Path.unlink])
def test_damage_is_named(made, tmp_path, format, options, damage):
    folder = shutil.copytree(made(format, options), tmp_path / "copy")
    dataset = feedrate.open(folder)
    victim = max(dataset.data_files(np.arange(len(dataset))), key=os.path.getsize).decode()
    damage(Path(victim))
    (problem,) = verify(dataset.manifest)
    assert victim in problem
    with pytest.raises(FeedrateError, match=r'cannot read "r\d+"') as caught:
        list(dataset)
    assert format == "tiledb" or damage is flip or victim in str(caught.value)


@each(KINDS)
def test_a_killed_conversion_keeps_its_finished_shards(table, out, format, options, monkeypatch):
    folder, work = out / "data" / format, out / "work" / format
    conversion = Conversion.prepare(table, format, folder, work, SHARD, options)
    conversion.write_part(0, 2)
    half = stamps(work / "shards")

    def dying(*arguments, blocks=table.blocks):
        yield next(blocks(*arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(table, "blocks", dying)
        conversion.write_part(1, 2)
    assert contents(convert(table, format, out, SHARD, options=options)) == EXPECTED
    assert half and half.items() <= stamps(work / "shards").items()


def test_a_zip_is_mended_from_its_own_whole_shards_and_leaves_no_pieces(table, out):
    folder = convert(table, "zarr", out, SHARD, options=ZIP)
    whole, receipts = snapshot(folder), out / "work/zarr/shards"
    before = {path: stamp for path, stamp in stamps(receipts).items() if "train" in path.name}
    assert {path.name for path in folder.iterdir()} == {
        "_feedrate",
        "dataset.json",
        "group.zarr.zip",
    }
    with open(folder / "group.zarr.zip", "r+b") as file:
        file.write(b"damaged")
    assert snapshot(convert(table, "zarr", out, SHARD, options=ZIP)) == whole
    assert len(before.items() - stamps(receipts).items()) == 1 < len(before)
    (folder / "group.zarr.zip").unlink()
    assert snapshot(convert(table, "zarr", out, SHARD, options=ZIP)) == whole


@pytest.mark.parametrize(("format", "options"), [("tar", GZIP), ("zarr", ZIP)])
def test_other_options_leave_nothing_of_the_old_variant(made, table, out, format, options):
    for chosen in (Options(), options, Options()):
        folder = convert(table, format, out, SHARD, options=chosen)
        assert snapshot(folder) == snapshot(made(format, chosen))


def test_tar_tools_read_gzipped_shards(made, samples, tmp_path):
    import webdataset

    dataset = feedrate.open(made("tar", GZIP))
    paths = [str(tar.shard_path(dataset.manifest, shard)) for shard in dataset.shards]
    found = webdataset.WebDataset(paths, shardshuffle=False)
    assert [(sample["jpg"], int(sample["cls"])) for sample in found] == samples
    with tarfile.open(paths[0]) as shard:
        listed = command("tar", "tzf", paths[0], cwd=tmp_path, check=True).text
        assert shard.getnames() == listed.split()


def test_the_tfrecord_package_reads_gzipped_shards(made, samples):
    from tfrecord import tfrecord_loader

    dataset = feedrate.open(made("tfrecord", GZIP))
    paths = [str(tfrecord.shard_path(dataset.manifest, shard)) for shard in dataset.shards]
    found = [e for path in paths for e in tfrecord_loader(path, None, compression_type="gzip")]
    assert [(e["image/encoded"], e["image/class/label"].item()) for e in found] == samples


@pytest.mark.parametrize("format", ["tar", "tfrecord"])
def test_a_gzipped_shard_is_the_plain_one_with_no_time_and_no_index(made, format):
    plain, gzipped = snapshot(made(format, Options())), snapshot(made(format, GZIP))
    shards = {name: data for name, data in gzipped.items() if name.startswith("train")}
    assert {name: gzip.decompress(data) for name, data in shards.items()} == {
        f"{name}.gz": data for name, data in plain.items() if name.endswith(format)
    }
    assert {data[4:8] for data in shards.values()} == {bytes(4)}


@each([variant for variant in VARIANTS if variant[0] == "zarr"])
def test_zarr_reads_every_store_and_codec(made, samples, format, options):
    dataset = feedrate.open(made(format, options))
    group = open_split(dataset.manifest, "train")
    array = group["image/data"]
    assert array.chunks == (2000,) and bool(array.shards) == (options.store == "sharded")
    codecs = {None: [], "lz4": ["blosc"]}.get(options.compression, [options.compression])
    assert [codec.to_dict()["name"] for codec in array.compressors] == codecs
    data = array[:].tobytes()
    columns = zip(*(group[n][:] for n in ("image/start", "image/length", "label")), strict=True)
    assert [(data[start : start + size], label) for start, size, label in columns] == samples

    spans = dataset.spans["image"]
    small = spans["file"][(spans["length"] > 0) & (spans["length"] <= 2000)]
    assert ((small >= 0) == (options.compression is None)).all()
    if options.store == "sharded":
        assert len(dataset.data_files(np.arange(len(dataset)))) == len(dataset.shards)
    if options.store == "zip":
        with zipfile.ZipFile(dataset.manifest.folder / "group.zarr.zip") as archive:
            assert archive.testzip() is None


def test_a_read_decompresses_each_chunk_once(made, monkeypatch):
    dataset, calls = feedrate.open(made("zarr", Options("zstd", 2000, "directory"))), []
    inflate, indices = decompression.inflate, np.arange(len(dataset))[::-1]
    monkeypatch.setattr(decompression, "inflate", lambda *a: calls.extend(a[2]) or inflate(*a))
    room = memoryview(bytearray(dataset.table.bytes))
    dataset.read_into(dataset.manifest.schema.main, indices, room)
    assert len(calls) == len(dataset.data_files(indices))


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_tiledb_has_the_filter_and_tile_and_serves_many_threads(made, samples, compression):
    dataset = feedrate.open(made("tiledb", Options(compression, 2000)))
    with Arrays(dataset.manifest, "train").get() as array:
        (found,) = array.attr("image").filters
        assert type(found).__name__.lower() == f"{compression}filter"
        assert array.dim(0).tile == 2000 * len(dataset) // dataset.table.bytes
        assert [*map(bytes, array[:]["image"])] == [data for data, _ in samples]
    with ThreadPoolExecutor(8) as pool:
        records = pool.map(dataset.__getitem__, [*range(len(dataset))] * 3)
        assert [(record["image"], record["label"]) for record in records] == samples * 3
