"""The user's shards as they stand."""

import gzip
import pickle
import struct
import tarfile
import zlib
from dataclasses import replace

import numpy as np
import pytest

import feedrate
from feedrate.cli import main
from feedrate.containers.detection import CONTAINERS
from feedrate.containers.recordio import read_record
from feedrate.dataset.manifest import Manifest
from feedrate.errors import Unsupported
from feedrate.formats import existing
from feedrate.formats.spec import WritePlan
from feedrate.records.table import Table
from feedrate.storage import S3Path
from library_samples import parser
from making import MAGIC, jpeg, public_data, records, snapshot, take, write_files
from sharding import example, framed, rec_bytes, standing, tar_bytes, tfrecord_bytes, through_dali


def tar_of(numbers):
    members = {}
    for n in numbers:
        members |= {f"{n}.{'JPG' if n % 2 else 'jpeg'}": jpeg(n), f"{n}.cls": b"%d" % n}
        members |= {f"{n}.a b.json": b"[%d]" % n} if n % 3 else {}
    return tar_bytes(members)


def tfrecord_of(numbers):
    def features(n):
        lists = {"v": [n / 2, 1.0], "ids": [-n] * n, "boxes": [0.5] * n, "words": [b"w"] * n}
        return {"image": jpeg(n), "label": n, "mixed": [1, 2] if n % 2 else [0.5] * n} | lists

    steps = [{"s": [[n, 1]] * n, "r": [[b"x"] * n, []]} if n % 3 else {} for n in numbers]
    return framed([example(features(n), own) for n, own in zip(numbers, steps, strict=True)])


def rec_of(numbers):
    return rec_bytes([(n, jpeg(n).ljust(2000, b"\0") + MAGIC * (n % 2)) for n in numbers])


MAKERS = {"tar": tar_of, "tfrecord": tfrecord_of, "recordio": rec_of}
PARTS = {"a-val": range(3), "b-train": range(3, 7), "c-train": range(7, 9)}


def shards(source, kind, pack=bytes):
    ending = {"recordio": "rec"}.get(kind, kind)
    write_files(source, {f"{name}.{ending}": pack(MAKERS[kind](n)) for name, n in PARTS.items()})


def by_library(manifest, shard):
    path, container = existing.shard_path(manifest, shard), manifest.layout["container"]
    with open(path, "rb") as file:
        if container == "tar":
            from webdataset.tariterators import group_by_keys, tar_file_expander

            yield from group_by_keys(tar_file_expander([{"url": "", "stream": file}]))
        elif container == "tfrecord":
            from tfrecord.reader import tfrecord_iterator

            packed = manifest.layout["files"][shard.number]["compression"] or None
            yield from tfrecord_iterator(str(path), compression_type=packed)
        else:
            while file.peek(1):
                yield read_record(file)


def assert_the_library_agrees(folder):
    manifest = Manifest.load(folder)
    fields = manifest.schema.payloads
    parse = parser(manifest.layout, manifest.schema)
    for shard in manifest.shards:
        assert [parse(sample) for sample in by_library(manifest, shard)] == [
            ([r.get(f.name) for f in fields], r.get("label", -1) if manifest.schema.label else -1)
            for r in existing.read_shard(manifest, shard)
        ]


@pytest.mark.parametrize(
    ("kind", "pack"),
    [*((kind, bytes) for kind in MAKERS), ("tar", gzip.compress), ("tfrecord", gzip.compress)],
)
def test_every_reader_gets_the_sources_records_and_nothing_is_copied(source, out, kind, pack):
    shards(source, kind, pack)
    before, folder = snapshot(source), standing(kind, source, out)
    assert not any(jpeg(3) in data for data in snapshot(out).values())
    assert snapshot(source) == before
    expected = records(take(source, out / "scan")[0])
    for split, numbers in (("train", range(3, 9)), ("val", range(3))):
        dataset = pickle.loads(pickle.dumps(feedrate.open(folder, split)))
        assert [record["label"] for record in dataset] == [*numbers]
        for record in dataset:
            np.testing.assert_equal(
                record | {"split": split}, expected[record["name"]] | {"name": record["name"]}
            )
    assert dataset.data_files(np.arange(3)) == [bytes(next(source.glob("a-*")))]
    assert dataset.place(dataset.manifest.schema.main, 1) == f'"{next(source.glob("a-*"))}"'
    assert (dataset.spans["image"]["file"][0] >= 0) == (pack is bytes)
    assert dataset.manifest.compressed == (pack is not bytes)
    assert main(["verify", str(folder)]) == 0
    assert_the_library_agrees(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["webdataset", "tfrecord-detection", "tfrecord-gzip", "tfrecord-sequence"]
)
def test_public_shards(out, name, monkeypatch):
    monkeypatch.setattr(existing, "alike", lambda *_: True)
    folder = standing("tar" if name == "webdataset" else "tfrecord", public_data(name), out)
    assert [*Manifest.load(folder).layout["limits"]] == ["dali"]
    assert_the_library_agrees(folder)


def test_a_record_is_parsed_once_for_all_fields_and_again_in_the_next_epoch(
    source, out, monkeypatch
):
    shards(source, "tfrecord", gzip.compress)
    folder, calls, real = standing("tfrecord", source, out), [], CONTAINERS["tfrecord"]
    counting = replace(real, values_at=lambda *a: calls.append(1) or real.values_at(*a))
    monkeypatch.setitem(CONTAINERS, "tfrecord", counting)
    dataset, indices = feedrate.open(folder), np.array([4, 0, 2, 1])
    for epoch in (1, 2):
        for field in dataset.manifest.schema.payloads:
            dataset.read_into(
                field, indices, memoryview(bytearray(dataset.ends(field, indices)[-1]))
            )
        assert len(calls) == 4 * epoch


def dali_paths(folder):
    dataset = feedrate.open(folder)
    paths = [str(existing.shard_path(dataset.manifest, shard)) for shard in dataset.shards]
    return paths, [str(folder / f"{s.name}.idx") for s in dataset.shards], dataset.manifest.layout


def test_dali_reads_tar_through_our_index(source, out):
    shards(source, "tar")
    write_files(
        source, {"d-train.tar": tar_bytes({"x.other": b"", "y.png": jpeg(0), "x.cls": b"5"})}
    )
    paths, indices, layout = dali_paths(standing("tar", source, out))
    assert (layout["keys"]["image"], [*layout["limits"]]) == (
        ["JPG", "jpeg", "png"],
        ["webdataset"],
    )
    ext = [layout["dali_ext"][name] for name in ("image", "a b.json", "label")]
    assert through_dali(8, lambda r: r.webdataset(paths=paths, index_paths=indices, ext=ext)) == [
        *((jpeg(n), b"[%d]" % n if n % 3 else b"", b"%d" % n) for n in range(3, 9)),
        *((b"", b"", b"5"), (jpeg(0), b"", b"")),
    ]


def test_dali_reads_tfrecord_and_recordio_through_our_indices(source, out):
    features = pytest.importorskip("nvidia.dali.tfrecord")
    write_files(
        source, {"a.tfrecord": tfrecord_bytes([{"image/encoded": jpeg(n)} for n in (0, 1)])}
    )
    paths, indices, layout = dali_paths(standing("tfrecord", source, out))
    assert (layout["keys"], layout["limits"]) == ({"image": ["image/encoded"]}, {})
    wanted = {"image/encoded": features.FixedLenFeature((), features.string, "")}
    found = through_dali(
        2, lambda r: [*r.tfrecord(path=paths, index_path=indices, features=wanted).values()]
    )
    assert found == [(jpeg(0),), (jpeg(1),)]

    shards(source, "recordio")
    paths, _, _ = dali_paths(folder := standing("recordio", source, out))
    found = through_dali(6, lambda r: r.mxnet(path=paths, index_path=[str(folder / "train.idx")]))
    assert found == [(r["image"], struct.pack("<f", r["label"])) for r in feedrate.open(folder)]


@pytest.mark.parametrize(
    ("kind", "data", "limited"),
    [
        ("tar", lambda: tar_bytes({"a.x": b"", "README": b"", "./b.x": b""}), []),
        ("tar", lambda: tar_bytes({"./a.x": b"", "a.y": b""}), ["webdataset"]),
        ("tar", lambda: tar_bytes({"a.x": b"", "b.x": (tarfile.LNKTYPE, "a.x")}), ["webdataset"]),
        ("tar", lambda: tar_bytes({"a.x": b""}) + tar_bytes({"b.x": b""}), ["webdataset"]),
        ("tar", lambda: gzip.compress(tar_of([1])) + gzip.compress(b"\0"), ["dali", "webdataset"]),
        ("tar", lambda: tar_bytes({"d/._a.x": b"", "d/a.x": b""}), ["webdataset"]),
        ("tar", lambda: tar_bytes({"a.x": b"", "a.cls": b"cat"}), ["dali"]),
        ("tar", lambda: tar_bytes({"./c/1.a.jpg": jpeg(0), "./d/1.jpg": jpeg(1)}), ["dali"]),
        (
            "tar",
            lambda: tar_bytes({f"c{n // 2}/i.{n}.jpg": jpeg(n) for n in range(4)}),
            ["dali", "webdataset"],
        ),
        ("tfrecord", lambda: tfrecord_bytes([{"a": b"x", "label": 1}, {"a": b"y"}]), ["dali"]),
        ("tfrecord", lambda: tfrecord_bytes([{"a": 1.5, "label": 1}]), []),
        ("tfrecord", lambda: tfrecord_bytes([{"label": 1}]), []),
        ("tfrecord", lambda: framed([b"text"]), ["dali"]),
        ("tfrecord", lambda: zlib.compress(tfrecord_bytes([{"a": b"x"}])), ["dali", "tfrecord"]),
        ("recordio", lambda: rec_bytes([([1.0], b"x"), ([1.0, 2.0], MAGIC)]), []),
    ],
)
def test_a_library_reads_the_files_right_or_is_ruled_out(source, out, kind, data, limited):
    write_files(source, {"shard": data()})
    folder = standing(kind, source / "shard", out)
    assert sorted(Manifest.load(folder).layout["limits"]) == limited
    if {*limited} <= {"dali"}:
        assert_the_library_agrees(folder)


def test_a_limit_takes_the_first_whole_files_of_each_split(source, out):
    shards(source, "tar")
    assert Manifest.load(standing("tar", source, out, limit=2)).splits == {"train": 4, "val": 3}


def test_bad_samples_and_other_storage_are_unsupported(source, out, monkeypatch):
    write_files(source, {"a.tar": tar_bytes({"a.jpg": jpeg(0), "b.jpg": b"broken"})})
    with pytest.raises(Unsupported, match=r'bad sample.*"a\.tar/b"'):
        standing("tar", source, out)
    assert snapshot(out) == {}
    write_files(source, {"a.tar": tar_of([1])})
    monkeypatch.setattr(existing, "alike", lambda *_: False)
    with pytest.raises(Unsupported, match="other storage"):
        standing("tar", source, out)
    table = Table(out / "standing/samples.parquet")
    with pytest.raises(Unsupported, match="other storage"):
        existing.choose_layout(WritePlan("existing", S3Path("bucket"), table, [], {}, out), None)


@pytest.mark.parametrize("kind", MAKERS)
def test_verify_names_the_file_that_was_changed(source, out, kind, capsys):
    shards(source, kind)
    folder, path = standing(kind, source, out), next(source.glob("c-*"))
    whole = path.read_bytes()
    for data in (whole.replace(b"JFIF", b"JFIX"), whole + whole, whole[:100]):
        path.write_bytes(data)
        assert main(["verify", str(folder)]) == 1
        assert path.name in capsys.readouterr().err
