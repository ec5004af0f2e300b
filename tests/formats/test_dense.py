"""Arrays of fixed shape are real arrays in Zarr, TileDB and the memory map."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import contents
import feedrate
from feedrate.adapters.readers.choose import reader_for
from feedrate.adapters.spec import base_spec, fields_read
from feedrate.adapters.split import Split
from feedrate.dataset.convert import Conversion
from feedrate.dataset.verify import verify
from feedrate.errors import FeedrateError, Unsupported
from feedrate.formats import memmap
from feedrate.formats.spec import WritePlan
from feedrate.formats.tiledb import layout
from feedrate.formats.variants import Options
from feedrate.records.fields import Field, Schema, safe_key
from feedrate.records.windows import ReadOptions
from feedrate.sources.reading import Incoming
from feedrate.storage import S3Path
from making import convert, snapshot, spool
from running import command, stamps

SHAPES = {
    "image": ("u1", (28, 28)),
    "rgb": ("u1", (150, 160, 3)),
    "half": ("f2", (2, 3)),
    "flow": ("f4", (3, 4, 2)),
    "points": ("f8", (5, 2)),
    "stereo": ("i2", (7, 2)),
    "normals": ("f4", (2, 3)),
    "mask": ("?", (5,)),
    "wave/complex": ("c8", (2, 1)),
    "scalar": ("f8", ()),
    "nothing": ("i2", (3, 0)),
    "bands": ("i2", (9, 9, 200)),  # some rows cross TileDB's chunks in a long tile
    "large": ("f4", (150, 250)),  # and these always do
}
SHARD = 1_000_000


def noise(random, dtype, shape):
    """Any bits, and so NaNs of every kind."""
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    bits = random.integers(0, 2 if dtype == "?" else 256, size, np.uint8)
    return bits.view(dtype).reshape(shape)


def table_with(out, shapes, count=14, gaps=(), scalars=True):
    random = np.random.default_rng(0)
    fields = [Field(name, "array", dtype=d, shape=shape) for name, (d, shape) in shapes.items()]
    fields += [Field("label", "int"), Field("caption", "text")] * scalars
    records = []
    for n in range(count):
        values = {k: noise(random, *v) for k, v in shapes.items() if k not in gaps or n % 3}
        values |= {"label": n - 1 if n != 5 else None, "caption": "深" * n} if scalars else {}
        records.append(Incoming(str(n), values, "train" if n < 12 else "Odd split"))
    table = spool(records, Schema(tuple(fields)), out / "staging", out / "samples.parquet")
    return table, {record.name: record.values for record in records}


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return table_with(tmp_path_factory.mktemp("full"), SHAPES)


@pytest.fixture(scope="module")
def gappy(tmp_path_factory):
    return table_with(tmp_path_factory.mktemp("gappy"), SHAPES, gaps=("half", "nothing", "large"))


def stacked(made, name):
    """The train split's values in stored order, with zeros for the absent."""
    table, values = made
    blank = np.zeros(*reversed(SHAPES[name]))
    return np.stack([values[key].get(name, blank) for key in table.column("name", 0, 12)])


def bits(array):
    return array.dtype, array.shape, array.tobytes()


def assert_opens_whole(folder, made):
    table, values = made
    for split in table.splits:
        for record in feedrate.open(folder, split.name):
            expected = {k: v for k, v in values[record.pop("name")].items() if v is not None}
            assert record.keys() == expected.keys()
            for name, value in expected.items():
                assert bits(np.asarray(record[name])) == bits(np.asarray(value))


def assert_ranges_are_stored_bytes(folder, made):
    manifest = feedrate.open(folder).manifest
    order = {"split": "train", "batch_size": 1, "seed": 0, "shuffle": False}
    spec = base_spec(manifest, ReadOptions(), "raw", "", {}, **order)
    fields = fields_read(manifest, spec)
    split = Split(replace(spec, reader=reader_for(manifest, fields)))
    reader = split.spec.reader(split)
    assert fields == [*manifest.schema.payloads]
    for start, stop in ((0, 12), (7, 8), (3, 11)):
        records = [record for _, record in made[0].records(start, stop)]
        expected = [tuple(record.get(field.name) for field in fields) for record in records]
        assert [*reader.records(start, stop)] == expected
        assert split.labels[start:stop].tolist() == [record.get("label", -1) for record in records]


def test_numpy_maps_every_field_and_the_label(full, out):
    folder = convert(full[0], "memmap", out, SHARD)
    dataset = feedrate.open(folder)
    assert len(dataset.shards) > 2
    mapped = memmap.open_split(dataset.manifest, "train")
    assert [*mapped] == [*SHAPES]
    for name, array in mapped.items():
        theirs = np.load(folder / f"train/{safe_key(name)}.npy", mmap_mode="r")
        assert isinstance(array, np.memmap)
        assert bits(theirs) == bits(array) == bits(stacked(full, name))
        assert (dataset.spans[name]["file"] >= 0).all()
    labels = [-1 if name == "5" else int(name) - 1 for name in full[0].column("name", 0, 12)]
    assert np.load(folder / "train/label.npy", mmap_mode="r").tolist() == labels
    assert_opens_whole(folder, full)


def test_a_memory_map_refuses_by_name_what_it_cannot_hold(full, gappy, out):
    with pytest.raises(Unsupported, match='"half" is absent from some'):
        convert(gappy[0], "memmap", out)
    for kind, value, words in (("bytes", b"x", "holds bytes"), ("array", np.ones(2), "varies")):
        table = spool([Incoming("a", {"v": value})], Schema((Field("v", kind),)), out, out / "t")
        with pytest.raises(Unsupported, match=f'"v" {words}'):
            convert(table, "memmap", out)
    with pytest.raises(Unsupported, match="S3"):
        memmap.choose_layout(WritePlan("memmap", S3Path("bucket"), full[0], [], {}, out), Options())


def test_a_killed_memory_map_does_not_open_and_is_resumed(full, out, tmp_path, monkeypatch):
    table, folder, work = full[0], out / "data/memmap", out / "work/memmap"
    conversion = Conversion.prepare(table, "memmap", folder, work, SHARD)
    conversion.write_part(0, 2)
    half = stamps(work / "shards")

    def dying(*arguments, records=table.records):
        yield next(records(*arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(table, "records", dying)
        conversion.write_part(1, 2)
    with pytest.raises(ValueError):
        np.load(folder / "train/image.npy", mmap_mode="r")
    with pytest.raises(FeedrateError, match="unfinished"):
        feedrate.open(folder)
    convert(table, "memmap", out, SHARD)
    assert half and half.items() <= stamps(work / "shards").items()

    other = Conversion.prepare(table, "memmap", tmp_path / "copy", tmp_path / "work", SHARD)
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(other.write_part, range(4), [4] * 4)]
    other.write_indices()
    other.finish()
    assert snapshot(tmp_path / "copy") == snapshot(folder)


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["flip", "cut", "grow", "delete"])
def test_a_damaged_memory_map_is_named_and_then_mended(full, out, damage):
    folder = convert(full[0], "memmap", out, SHARD)
    whole, manifest = snapshot(folder), feedrate.open(folder).manifest
    victim, data = folder / "train/image.npy", whole["train/image.npy"]
    changed = {"flip": data[:-1] + bytes([data[-1] ^ 1]), "cut": data[:-9], "grow": data + b"x"}
    victim.write_bytes(changed[damage]) if damage in changed else victim.unlink()
    assert str(victim) in verify(manifest)[0]
    if damage in ("cut", "delete"):
        with pytest.raises(FeedrateError, match=r"image\.npy.* is missing or damaged"):
            memmap.open_split(manifest, "train")
    assert snapshot(convert(full[0], "memmap", out, SHARD)) == whole


@pytest.mark.slow
@pytest.mark.parametrize("options", [Options(), Options(None, 600_000), Options("zstd", 400_000)])
def test_tiledb_gives_each_field_with_its_shape_and_type(gappy, out, options, monkeypatch):
    import tiledb as library

    monkeypatch.setattr(layout, "FRAGMENT_BYTES", 500_000)  # several fragments a shard
    folder = convert(gappy[0], "tiledb", out, SHARD, options=options)
    for name in SHAPES.keys() - {"nothing"}:
        with library.open(str(folder / f"train.{safe_key(name)}")) as array:
            found = array[2:12]
            assert len(array.attr(0).filters) == bool(options.compression)
        found = found["float16-bits"].view("f2").reshape(10, 2, 3) if name == "half" else found
        if name in ("rgb", "stereo", "normals"):
            found = found.view(SHAPES[name][0]).reshape(*found.shape, -1)
        assert bits(found) == bits(stacked(gappy, name)[2:])
    assert_opens_whole(folder, gappy)
    assert_ranges_are_stored_bytes(folder, gappy)


@pytest.mark.slow
def test_we_read_uncompressed_tiledb_without_its_library(full, out):
    folder = convert(full[0], "tiledb", out, SHARD, options=Options(None, 900_000))
    dataset = feedrate.open(folder)
    spanned = {name: {*(spans["file"] >= 0).tolist()} for name, spans in dataset.spans.items()}
    assert [spanned[name] for name in ("image", "bands", "large")] == [{1}, {0, 1}, {0}]
    assert all(map(os.path.isfile, dataset.data_files(np.arange(12))))
    code = (
        "import sys, feedrate; print(len([*feedrate.open(sys.argv[1])]), 'tiledb' in sys.modules)"
    )
    result = command(sys.executable, "-c", code, folder, cwd=out, check=True)
    assert result.text.split() == ["12", "False"]


def test_the_library_serves_where_tiles_are_framed_in_another_way(out, monkeypatch):
    monkeypatch.setattr(layout, "_CHUNK", 1000)
    made = table_with(out, {"image": SHAPES["image"]}, scalars=False)
    folder = convert(made[0], "tiledb", out, SHARD)
    assert (feedrate.open(folder).spans["image"]["file"] == -1).all()
    assert not (folder / "train").exists()
    assert_opens_whole(folder, made)


def test_a_lost_tiledb_fragment_is_never_read_as_fill_values(out):
    table, _ = table_with(out, {"image": SHAPES["image"]})
    folder = convert(table, "tiledb", out, 4000, options=Options("lz4"))
    next(folder.glob("train.image/__commits/__2_*")).unlink()
    dataset = feedrate.open(folder)
    (field,) = dataset.manifest.schema.payloads
    with pytest.raises(FeedrateError, match=r"__2_2_\w+\.wrt\" is missing"):
        dataset.read_into(field, np.arange(12), memoryview(bytearray(12 * 784)))
    assert re.search(r"__2_2_\w+\.wrt\" is missing", verify(dataset.manifest)[0])
    outcome = contents.check(contents.subject(folder, "torch", "raw"))
    assert re.search(r"__2_2_\w+\.wrt\" is missing", outcome.reason)


@pytest.mark.parametrize("options", [Options(), Options("lz4")])
def test_dense_tiledb_arrays_on_s3(out, prefix, options):
    made = table_with(out, {name: SHAPES[name] for name in ("half", "large")}, gaps=["half"])
    folder = str(convert(made[0], "tiledb", out, 2 * SHARD, options=options, storage=prefix))
    assert_opens_whole(folder, made)
    assert_ranges_are_stored_bytes(folder, made)


@pytest.mark.slow
@pytest.mark.parametrize("options", [Options(), Options("zstd", 100_000, "sharded")])
def test_zarr_gives_each_field_with_its_shape_and_type(gappy, out, options):
    import zarr

    folder = convert(gappy[0], "zarr", out, SHARD, options=options)
    for name in SHAPES.keys() - {"nothing"}:
        found = zarr.open_array(folder / "train" / safe_key(name), mode="r")[2:12]
        assert bits(found) == bits(stacked(gappy, name)[2:])
    assert_opens_whole(folder, gappy)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["zarr", "tiledb", "memmap"])
def test_a_row_larger_than_any_chunk_is_whole(out, format):
    made = table_with(out, {"image": ("u2", (1500, 1500, 4))}, count=2, scalars=False)
    assert_opens_whole(convert(made[0], format, out), made)
