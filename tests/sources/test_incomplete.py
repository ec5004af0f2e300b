"""A source that is evidently incomplete stops the scan, and one that is whole does not."""

import io
import json
import re
import struct

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiledb
import yaml
import zarr

from feedrate.config.source import Source, as_mapping
from feedrate.errors import FeedrateError
from making import class_folders, jpeg, records, scan, skipped, take, write_files
from sharding import rec_bytes, tar_bytes, tfrecord_bytes

X = np.random.default_rng(0).integers(1, 256, (10, 6, 6, 3), np.uint8)
Y = np.arange(10) + 1
PICTURE = jpeg(0, (8, 8))


def refusal(source, out, **options):
    with pytest.raises(FeedrateError) as caught:
        take(source, out, **options)
    return str(caught.value)


def pasted(message):
    """The source option that a message ends with, as the config would read it."""
    option = yaml.safe_load(re.search(r"source option (.*)\.$", message)[1])
    return Source(**as_mapping({"path": ".", **option})).options


def column(table, name):
    found = records(table)
    return np.array([found[key][name] for key in sorted(found)])


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_array_that_lacks_chunks_stops_until_its_fill_value_is_called_data(
    source, out, version
):
    root = zarr.open_group(source, mode="w", zarr_format=version)
    root.create_array("images", shape=X.shape, dtype="u1", chunks=(1, 6, 6, 3))[:1] = X[:1]
    root.create_array("labels", shape=(10,), dtype="i8", chunks=(5,))[:5] = Y[:5]
    message = refusal(source, out)
    assert '/images" lacks 9 of its 10 chunks (the first starts at [1, 0, 0, 0])' in message
    table, *_ = take(source, out, **pasted(message))
    assert column(table, "label").tolist() == [*Y[:5], 0, 0, 0, 0, 0]
    np.testing.assert_array_equal(column(table, "image"), root["images"][:])

    # What is said of one array does not cover another.
    assert '/labels" lacks 1 of its 2 chunks' in refusal(source, out, fill_is_data=["images"])
    assert len(take(source, out, fields=["labels"], fill_is_data=["*"])[0]) == 10


@pytest.mark.parametrize("location", ["start", "end"])
def test_a_half_written_zarr_shard_stops(source, out, location):
    shards = {"shape": (12, 6, 6, 3), "index_location": location}
    array = zarr.create_array(
        source, name="x", shape=X.shape, dtype="u1", chunks=(2, 6, 6, 3), shards=shards
    )
    array[:6] = X[:6]
    assert "lacks 2 of its 5 chunks (the first starts at [6, 0, 0, 0])" in refusal(source, out)
    array[6:] = X[6:]
    np.testing.assert_array_equal(column(take(source, out)[0], "image"), X)
    shard = source / "x/c/0/0/0/0"
    shard.write_bytes(shard.read_bytes()[:-30])
    assert "the shard c/0/0/0/0 is cut short" in refusal(source, out)


def test_a_zarr_chunk_outside_the_shape_does_not_make_up_for_a_missing_one(source, out):
    zarr.create_array(source, data=X, chunks=(5, 6, 6, 3), zarr_format=2)
    (source / "1.0.0.0").rename(source / "2.0.0.0")
    assert "lacks 1 of its 2 chunks" in refusal(source, out)


def test_hdf5_with_unallocated_chunks_or_no_values_stops(source, out):
    with h5py.File(source / "d.h5", "w") as file:
        images = file.create_dataset("x", X.shape, "u1", chunks=(2, 6, 6, 3), compression="gzip")
        images[:4], images[6:] = X[:4], X[6:]
        file.create_dataset("y", (10,), "i8")
    message = refusal(source, out)
    assert '"d.h5/x" lacks 1 of its 5 chunks (the first starts at [4, 0, 0, 0])' in message
    assert '"d.h5/y" lacks all its values' in refusal(source, out, fill_is_data=["x"])
    np.testing.assert_array_equal(column(take(source, out, **pasted(message))[0], "image")[6], X[6])


def test_an_unwritten_part_of_a_file_that_is_one_sample_stops(source, out):
    for name, rows in (("cat/a.h5", 6), ("dog/b.h5", 3)):
        (source / name).parent.mkdir()
        with h5py.File(source / name, "w") as file:
            file.create_dataset("x", X[0].shape, "u1", chunks=(3, 6, 3))[:rows] = X[0, :rows]
    message = refusal(source, out, records="files")
    assert '"dog/b.h5/x" lacks 1 of its 2 chunks' in message
    assert len(take(source, out, records="files", **pasted(message))[0]) == 2


def test_tiledb_with_an_unwritten_region_stops_even_if_writes_overlap(source, out):
    axes = (tiledb.Dim(name, (0, 3), 2, dtype=np.int64) for name in "nm")
    schema = tiledb.ArraySchema(tiledb.Domain(*axes), [tiledb.Attr("v", "u1")])
    tiledb.Array.create(path := str(source / "x"), schema)

    def write(rows, columns):
        with tiledb.open(path, "w") as array:
            array[rows, columns] = X[0, rows, columns, 0].copy()

    write(slice(0, 4), slice(0, 3))
    write(slice(0, 3), slice(0, 4))
    message = refusal(source, out)
    assert "lacks 1 of its 16 cells (the first is at [3, 3])" in message
    assert len(take(source, out, **pasted(message))[0]) == 4
    write(slice(3, 4), slice(3, 4))
    np.testing.assert_array_equal(column(take(source, out)[0], "x"), X[0, :4, :4, 0])


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


SHARDS = {
    "tar": lambda: tar_bytes({"a.jpg": PICTURE}),
    "tfrecord": lambda: tfrecord_bytes([{"image": PICTURE}]),
    "rec": lambda: rec_bytes([(0, PICTURE)]),
    "parquet": lambda: saved(lambda file: pq.write_table(pa.table({"text": ["a b"]}), file)),
    "jsonl": lambda: b'{"text": "a b"}\n',
    "npz": lambda: saved(lambda file: np.savez(file, x=X, y=Y)),
}


@pytest.mark.parametrize("ending", SHARDS)
@pytest.mark.parametrize(
    ("form", "numbers", "missing"),
    [("train-{:06}", (0, 1, 3), 2), ("train-{:05}-of-00004", (0, 1, 2), 3)],
)
def test_a_missing_shard_is_named_and_files_reads_the_rest(
    source, out, ending, form, numbers, missing
):
    files = {f"{form.format(n)}.{ending}": SHARDS[ending]() for n in numbers}
    write_files(source, files | {"README.txt": b"About the data.\n"})
    message = refusal(source, out)
    assert f'lacks "{form.format(missing)}.{ending}"' in message
    each = len(take(source / min(files), out)[0])
    assert len(take(source, out, **pasted(message))[0]) == 3 * each


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ("0 1 3", '"2.tar"'),
        ("a_1 a_2 a_10 a_3 a_5 a_6 a_7 a_8 a_9", '"a_4.tar"'),
        ("x-0002 x-0003 x-0004", '"x-0001.tar"'),
        ("x-0000 x-0100 x-0101", '"x-0005.tar" and 94 more'),
        ("shard-0050 shard-0051", '"shard-0005.tar" and 44 more'),
        ("imagenet1k-00-v2 imagenet1k-02-v2", '"imagenet1k-01-v2.tar"'),
        ("train-0 train-1 train-3 val-0 val-1 val-2", '"train-2.tar"'),
        ("a-1-of-3 a-3-of-3", '"a-2-of-3.tar"'),
        ("a-00000-of-00003-f00d a-00002-of-00003-beef", '"a-00001-of-00003*"'),
        ("1 2 3", None),
        ("2017 2019 2020", None),
        ("2020-01 2020-02 2020-04", None),
        ("log-2020-01-01 log-2020-01-02 log-2020-01-05", None),
        ("n01440764 n01440765 n01443537", None),
        ("subject_01 subject_02 subject_04", None),
        ("17 4032 977", None),
        ("chunk_0000 chunk_1000 chunk_2000", None),
        ("train/00 train/01 train/02 val/03 val/04 val/05", None),
        ("r0-00 r0-01 r1-00 r2-00 r2-01", None),
        ("0/a 1/a 3/a", None),
    ],
)
def test_numbers_that_count_shards_are_told_from_ids_and_dates(source, out, names, missing):
    files = write_files(source, {f"{name}.tar": SHARDS["tar"]() for name in names.split()})
    if missing:
        assert f"{missing}, by" in refusal(source, out)
    else:
        assert len(take(source, out)[0]) == len(files)


@pytest.mark.parametrize("ending", ["tfrecord", "rec"])
def test_a_file_cut_between_records_beside_its_longer_index_stops(source, out, ending):
    size = len(record := SHARDS[ending]())
    lines = (f"{n}\t{n * size}\n" if ending == "rec" else f"{n * size} {size}\n" for n in range(3))
    write_files(source, {f"a.{ending}": record * 3, "a.idx": "".join(lines).encode()})
    assert len(take(source, out)[0]) == 3
    write_files(source, {f"a.{ending}": record * 2})
    for path in (source, source / f"a.{ending}"):
        assert re.search(rf'a.{ending}" is cut short: .* "a.idx" states', refusal(path, out))


def test_an_index_with_no_shard_tells_that_the_last_one_is_missing(source, out):
    indices = {f"train-{n}.idx": b"v1.2 1\n" for n in range(3)}
    write_files(source, {f"train-{n}.tar": SHARDS["tar"]() for n in range(2)} | indices)
    assert 'lacks "train-2.tar", by the indices' in refusal(source, out)
    assert len(take(source, out, files="train-{0..1}.tar")[0]) == 2


def test_a_shard_that_is_an_empty_file_stops(source, out):
    write_files(source, {"0.tfrecord": SHARDS["tfrecord"](), "1.tfrecord": b""})
    assert 'lacks "1.tfrecord", for which there is only an' in (message := refusal(source, out))
    assert len(take(source, out, **pasted(message))[0]) == 1


def tfds_info(counts):
    splits = [{"name": name, "shardLengths": [str(n)]} for name, n in counts.items()]
    return {"name": "pets", "splits": splits}


def wids_list(counts):
    return {"shardlist": [{"url": f"{name}.tar", "nsamples": n} for name, n in counts.items()]}


def timm_info(counts):
    splits = {
        name: {"filenames": [f"{name}.tar"], "shard_lengths": [n]} for name, n in counts.items()
    }
    return {"splits": splits}


@pytest.mark.parametrize(
    ("side", "form", "ending", "document"),
    [
        ("dataset_info.json", "pets-{}.tfrecord-00000-of-00001", "tfrecord", tfds_info),
        ("all.json", "{}.tar", "tar", wids_list),
        ("_info.json", "{}.tar", "tar", timm_info),
    ],
)
def test_shards_are_held_to_the_counts_in_a_list(source, out, side, form, ending, document):
    def state(**counts):
        write_files(source, {side: json.dumps(document(counts)).encode()})

    write_files(source, {form.format("train"): SHARDS[ending]()})
    state(train=1)
    assert len(take(source, out)[0]) == 1
    state(train=2)
    assert f'it has 1 record, but "{side}" states 2' in refusal(source, out)
    state(train=1, test=1)
    assert f'lacks "{form.format("test")}", by "{side}"' in (message := refusal(source, out))
    assert len(take(source, out, **pasted(message))[0]) == 1


def test_json_lines_that_end_inside_a_row_stop(source, out):
    write_files(source, {"a.jsonl": SHARDS["jsonl"]() * 3 + b'{"text": "a'})
    assert "is cut short: it ends inside line 4" in refusal(source, out)


def scanners(source, out):
    """A plain folder of images has a scan of its own."""
    yield lambda **how: scan(source, out, **how)[0]
    yield lambda **how: take(source, out, files="*", **how)[0]


def test_a_source_that_is_mostly_bad_stops_however_small(source, out):
    write_files(source, {f"{n}.jpg": PICTURE if n < 2 else b"" for n in range(12)})
    for run in scanners(source, out):
        with pytest.raises(FeedrateError, match=r"10 of 12 .* are bad.*max_bad_percent=84\.$"):
            run()
        assert len(run(max_bad_percent=84)) == 2


@pytest.mark.parametrize(
    ("folder", "lost"),
    [
        ("train/rare", 'the class "rare"'),
        ("val/class1", 'the class "class1" of the split "val"'),
        ("test/class1", 'the split "test"'),
    ],
)
def test_a_lost_class_or_split_stops_however_small_its_share(source, out, folder, lost):
    class_folders(source / "train", 12)
    write_files(source, {"val/class0/a.jpg": PICTURE, f"{folder}/a.jpg": b""})
    for run in scanners(source, out):  # one bad file is no sign of more
        assert len(run()) == 13
    write_files(source, {f"{folder}/b.jpg": b""})
    for run in scanners(source, out):
        with pytest.raises(FeedrateError, match=f"in {lost} can be used.*max_bad_percent=100"):
            run(max_bad_percent=50)
        assert len(run(max_bad_percent=100)) == 13
        assert len(run(limit=3)) == 3


def test_a_dead_link_to_a_class_folder_stops(source, out):
    class_folders(source, 6)
    (source / "more").symlink_to("unmounted")
    for run in scanners(source, out):
        with pytest.raises(FeedrateError, match=r'in the class "more" can be used.*a dead link'):
            run()


@pytest.mark.parametrize("label", ["rare", "7"])
def test_a_table_whose_files_of_one_class_are_missing_stops(source, out, label):
    files = write_files(source, {f"{n}.jpg": PICTURE + struct.pack("B", n) for n in range(8)})
    rows = [f"{name},{n % 2}" for n, name in enumerate(files)]
    rows += [f"gone{n}.jpg,{label}" for n in range(2)]
    (source / "l.csv").write_text("\n".join(["file,label", *rows]))
    assert f'no sample in the class "{label}" can be used' in refusal(source / "l.csv", out)
    assert {*skipped(out)} == {"gone0.jpg", "gone1.jpg"}
