"""Code that is not ours reads every format back, byte for byte."""

import io
import sys
import tarfile
import warnings

import numpy as np
import pytest

import feedrate
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from making import MAGIC, convert, spool, table_of
from running import BIN, command

PAYLOADS = [
    *(b"", b"\0", b"ends in NULs\0\0\0", bytes(512), bytes(range(256)) * 300),
    *(MAGIC, MAGIC + b"at the start", b"1234" + MAGIC + b"aligned", b"123" + MAGIC + b"not"),
    *(b"1234" + MAGIC + MAGIC + b"twice", b"1234" + MAGIC),
]
LABELS = [-1, 0, 300, 2**24, *range(1, len(PAYLOADS) - 3)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Gives a format's folder, and the samples in stored order."""
    out = tmp_path_factory.mktemp("others")
    table = table_of(out, PAYLOADS, LABELS)
    numbers = [int(name[1:]) for name in table.column("name")]
    samples = [(PAYLOADS[number], LABELS[number]) for number in numbers]
    return lambda format: (convert(table, format, out, shard_size=100), samples)


def paths(folder, ending):
    return [str(path) for path in sorted(folder.glob(f"train-*.{ending}"))]


def test_tarfile(made):
    folder, samples = made("tar")
    members = {}
    for path in paths(folder, "tar"):
        with tarfile.open(path) as tar:
            members |= {member.name: tar.extractfile(member).read() for member in tar}
    assert members == {
        f"{key:09d}.{ending}": value
        for key, (data, label) in enumerate(samples)
        for ending, value in (("jpg", data), ("cls", b"%d" % label))
    }


def test_webdataset(made):
    import webdataset

    folder, samples = made("tar")
    dataset = webdataset.WebDataset(paths(folder, "tar"), shardshuffle=False)
    assert [(sample["jpg"], int(sample["cls"])) for sample in dataset] == samples


def test_wids(made, tmp_path):
    import wids

    folder, samples = made("tar")
    dataset = wids.ShardListDataset(
        str(folder / "train.json"), cache_dir=tmp_path, transformations=[]
    )
    found = [dataset[index] for index in range(len(dataset))]
    assert [(sample[".jpg"].read(), int(sample[".cls"].read())) for sample in found] == samples


def test_the_tfrecord_package_and_its_checksums(made):
    import tfrecord

    folder, samples = made("tfrecord")
    found = []
    for path in paths(folder, "tfrecord"):
        found += tfrecord.tfrecord_loader(path, None)
        with open(path, "rb") as file:
            while length := file.read(8):
                assert file.read(4) == tfrecord.TFRecordWriter.masked_crc(length)
                example = file.read(int.from_bytes(length, "little"))
                assert file.read(4) == tfrecord.TFRecordWriter.masked_crc(example)
    assert [(e["image/encoded"], e["image/class/label"].item()) for e in found] == samples


def test_zarr(made):
    import zarr

    folder, samples = made("zarr")
    with warnings.catch_warnings(action="error"):
        root = zarr.open_group(folder, mode="r")
        assert list(root) == ["train"]
    for group in (root["train"], zarr.open_group(folder / "train", mode="r")):
        data = group["image/data"][:].tobytes()
        columns = zip(*(group[n][:] for n in ("image/start", "image/length", "label")), strict=True)
        assert [(data[start : start + size], label) for start, size, label in columns] == samples


def test_zarr_holds_arrays_of_fixed_shape_densely(out):
    import zarr

    cubes = np.arange(50 * 6, dtype="f2").reshape(50, 2, 3)
    records = (Incoming(str(n), {"depth": cube}) for n, cube in enumerate(cubes))
    schema = Schema((Field("depth", "array", dtype="f2", shape=(2, 3)),))
    table = spool(records, schema, out, out / "samples.parquet")
    dense = zarr.open_array(convert(table, "zarr", out, shard_size=200) / "train/depth", mode="r")
    np.testing.assert_array_equal(
        dense[:], cubes[[int(n) for n in table.column("name")]], strict=True
    )


def test_tar_holds_arrays_as_npy(out):
    schema = Schema((Field("depth", "array", dtype=">i2", shape=(2,)),))
    table = spool([Incoming("a", {"depth": np.array([1, 300], ">i2")})], schema, out, out / "t")
    with tarfile.open(convert(table, "tar", out) / "train-000000.tar") as tar:
        assert np.load(io.BytesIO(tar.extractfile("000000000.depth.npy").read())).tolist() == [
            1,
            300,
        ]


def test_tiledb(made, tmp_path):
    folder, samples = made("tiledb")
    code = (
        "import sys, tiledb; columns = tiledb.open(sys.argv[1])[:];"
        "print([(bytes(i), int(l)) for i, l in zip(columns['image'], columns['label'])])"
    )
    result = command(sys.executable, "-c", code, folder / "train", cwd=tmp_path, check=True)
    assert result.text.strip() == str(samples)


def test_tiledb_values_have_spans_and_the_library_serves_where_they_do_not(made):
    folder, samples = made("tiledb")
    dataset = feedrate.open(folder)
    spans = dataset.spans["image"] = dataset.spans["image"].copy()
    assert (spans["file"][spans["length"] > 0] >= 0).all()
    spans["file"] = -1
    assert [(record["image"], record["label"]) for record in dataset] == samples


@pytest.mark.parametrize("format", ["files", "tar", "tfrecord", "recordio"])
def test_dali(made, format):
    dali = pytest.importorskip("nvidia.dali")
    from nvidia.dali import tfrecord as features

    folder, samples = made(format)
    readers, pipeline = dali.fn.readers, dali.Pipeline(len(samples), 1, device_id=None)
    with pipeline:
        if format == "files":
            lines = [line.split() for line in (folder / "train.txt").read_text().splitlines()]
            outputs = readers.file(
                files=[str(folder / name) for name, _ in lines],
                labels=[int(label) for _, label in lines],
                dont_use_mmap=True,
            )
        elif format == "tar":
            outputs = readers.webdataset(
                paths=paths(folder, "tar"), index_paths=paths(folder, "idx"), ext=["jpg", "cls"]
            )
        elif format == "tfrecord":
            wanted = {
                "image/encoded": features.FixedLenFeature((), features.string, ""),
                "image/class/label": features.FixedLenFeature([1], features.int64, -2),
            }
            example = readers.tfrecord(
                path=paths(folder, "tfrecord"), index_path=paths(folder, "idx"), features=wanted
            )
            outputs = [example[name] for name in wanted]
        else:
            outputs = readers.mxnet(
                path=paths(folder, "rec"), index_path=[str(folder / "train.idx")]
            )
        pipeline.set_outputs(*outputs)
    images, labels = ([np.array(tensor) for tensor in output] for output in pipeline.run())
    labels = [int(label.tobytes() if format == "tar" else label[0]) for label in labels]
    assert list(zip([image.tobytes() for image in images], labels, strict=True)) == samples


@pytest.mark.parametrize(("format", "tool"), [("tar", "wds2idx"), ("tfrecord", "tfrecord2idx")])
def test_our_indices_equal_those_of_dalis_tools(made, tmp_path, format, tool):
    pytest.importorskip("nvidia.dali")
    folder, _ = made(format)
    for shard, index in zip(paths(folder, format), paths(folder, "idx"), strict=True):
        command(BIN / tool, shard, "theirs.idx", cwd=tmp_path, check=True)
        assert (tmp_path / "theirs.idx").read_bytes() == (folder / index).read_bytes()


def test_we_read_the_examples_that_the_tfrecord_package_writes(out):
    import tfrecord

    from feedrate.formats import tfrecord as ours

    dataset = feedrate.open(convert(table_of(out, [b"x"], [1]), "tfrecord", out))
    writer = tfrecord.TFRecordWriter(str(dataset.manifest.folder / "train-000000.tfrecord"))
    writer.write({"image/class/label": (-5, "int"), "image/encoded": (b"theirs", "byte")})
    writer.close()
    found = list(ours.read_shard(dataset.manifest, dataset.shards[0]))
    assert found == [{"image": b"theirs", "label": -5}]
