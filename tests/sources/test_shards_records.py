"""TFRecord and RecordIO files as sources."""

import csv
import gzip
import json
import struct
import zlib

import numpy as np
import pytest

from feedrate.errors import FeedrateError
from feedrate.sources.reading import Incoming
from making import (
    FORMATS,
    MAGIC,
    convert,
    jpeg,
    public_data,
    records,
    skipped,
    spool,
    take,
    write_files,
)
from sharding import example, framed, packed, rec_bytes, rec_frames, tfrecord_bytes


def read(source, out, name, data, **options):
    """The records in the file's order, with arrays as lists."""
    write_files(source, {name: data})
    table, _, _ = take(source / name, out, seed=None, **options)
    return [
        {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in r.items() if k != "split"}
        for r in records(table).values()
    ], table


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_any_features_arrive_whole(source, out, pack):
    from tfrecord.example_pb2 import BytesList

    wide = [-(2**63), 2**63 - 1, -1, 0, 300] * 8
    given = [
        {"image/encoded": jpeg(0), "image/class/label": 3, "f": 0.5, "ids": wide, "v": [1.0, 2.0]},
        {"image/encoded": jpeg(1), "image/class/label": -1, "ids": -5, "v": [3.0, 4.0], "no": []},
    ]
    given[0]["words"], given[1]["words"] = [b"a\0", b""], []
    found, table = read(source, out, "a.tfrecord", pack(tfrecord_bytes(given)))
    assert [[*BytesList.FromString(r.pop("words")).value] for r in found] == [[b"a\0", b""], []]
    assert found == [
        {"image": jpeg(0), "label": 3, "f": 0.5, "ids": wide, "v": [1.0, 2.0]},
        {"image": jpeg(1), "label": -1, "ids": [-5], "v": [3.0, 4.0], "no": []},
    ]
    for format in FORMATS if pack is bytes else ():
        convert(table, format, out)


def test_unpacked_lists_and_joined_examples(source, out):
    def wrap(tag, data):
        return bytes([tag, len(data)]) + data

    def entry(name, tag, values):
        return wrap(10, wrap(10, wrap(10, name) + wrap(18, wrap(tag, values))))

    floats = b"\x0d" + struct.pack("<f", 1.5) + wrap(10, struct.pack("<2f", 2, 3))
    data = entry(b"i", 26, b"\x08\x01\x08\xac\x02") + entry(b"f", 18, floats)
    assert read(source, out, "a.tfrecord", framed([data]))[0] == [{"i": [1, 300], "f": [1.5, 2, 3]}]


def test_feature_lists_are_kept(source, out):
    from tfrecord.example_pb2 import FeatureList

    lists = [{"x": [[1, 2], [3, 4]], "w": [[b"a"], [], [b"b", b"c"]]}, {"x": [], "w": [[-1, 2]]}]
    found, _ = read(source, out, "a.tfrecord", framed([example({"x": 1.5}, one) for one in lists]))
    assert [(r["x"], r["x_"]) for r in found] == [(1.5, [[1, 2], [3, 4]]), (1.5, [])]
    first, second = (FeatureList.FromString(r["w"]).feature for r in found)
    assert [[*step.bytes_list.value] for step in first] == lists[0]["w"]
    assert [*second[0].int64_list.value] == [-1, 2]


def test_forms_are_decided_over_all_files_whatever_the_limit(source, out):
    files = {"a.tfrecord": [{"x": 1, "y": 1}] * 300, "b.tfrecord": [{"x": [1, 2], "y": b"s"}]}
    write_files(source, {name: tfrecord_bytes(own) for name, own in files.items()})
    assert records(take(source, out)[0])["b.tfrecord#0"]["y.bytes"] == b"s"
    fields = take(source, out, limit=2)[0].schema.fields
    assert [(f.name, f.kind, f.shape) for f in fields] == [
        ("x", "array", None),
        ("y.int64", "int", None),
    ]


def test_the_label_can_be_chosen(source, out):
    data = tfrecord_bytes(
        [{"label": n, "pet": pet, "v": [1, 2]} for n, pet in enumerate([b"z", b"a"])]
    )
    found, table = read(source, out, "a.tfrecord", data, label="pet")
    assert (table.schema.classes, found[0]) == (("a", "z"), {"label": 1, "label_": 0, "v": [1, 2]})
    assert read(source, out, "a.tfrecord", data, label="none")[1].schema.label is None
    with pytest.raises(FeedrateError, match='"v" is not one integer'):
        read(source, out, "a.tfrecord", data, label="v")


def test_records_that_are_no_examples_are_bytes(source, out):
    given = [example({"a": 1}), b"plain text", b""]
    assert read(source, out, "a.tfrecord", framed(given))[0] == [{"record": one} for one in given]


@pytest.mark.parametrize(
    ("place", "problem"), [(1, "fails its CRC"), (9, "fails its CRC"), (14, "fails its CRC")]
)
def test_a_bad_crc_or_a_cut_names_file_and_offset(source, out, place, problem):
    data = bytearray(tfrecord_bytes([{"a": b"x"}] * 2))
    start = len(data) // 2
    with pytest.raises(FeedrateError, match=f'a.tfrecord": the record at offset {start} is cut'):
        read(source, out, "a.tfrecord", data[: start + place])
    data[start + place] ^= 1
    with pytest.raises(FeedrateError, match=f'a.tfrecord": the record at offset {start} {problem}'):
        read(source, out, "a.tfrecord", data)


def test_a_tfds_folder_gives_classes_splits_and_shapes(source, out):
    features = {
        "pet": {"pythonClassName": "tensorflow_datasets.core.features.ClassLabel"},
        "pose": {"tensor": {"shape": {"dimensions": ["2", "2"]}, "dtype": "float32"}},
    }
    shard = tfrecord_bytes([{"image": jpeg(0), "pet": 1, "pose": [1.0, 2.0, 3.0, 4.0]}])
    files = {f"test_pets-{s}.tfrecord-00000-of-00001": shard for s in ("train", "extra")}
    files["features.json"] = json.dumps({"featuresDict": {"features": features}}).encode()
    write_files(source / "pets/1.0.0", files | {"pet.labels.txt": b"dog\ncat\n"})
    table, *_ = take(source, out)
    assert (table.schema.classes, [s.name for s in table.splits]) == (
        ("dog", "cat"),
        ["train", "extra"],
    )
    for record in records(table).values():
        assert (record["label"], record["pose"].tolist()) == (1, [[1, 2], [3, 4]])
    assert skipped(out) == {}


def test_the_raccoons_have_the_boxes_of_their_csv(out):
    folder = public_data("tfrecord-detection")
    table, _, _ = take(folder, out)
    found = []
    for r in records(table).values():
        sides = {"x": r["image/width"], "y": r["image/height"]}
        edges = (
            r[f"image/object/bbox/{e}"] * sides[e[0]] for e in ("xmin", "ymin", "xmax", "ymax")
        )
        found += [
            (r["image/filename"].decode(), *map(round, box)) for box in zip(*edges, strict=True)
        ]
    with open(folder / "test_labels.csv") as file:
        rows = [(row[0], *map(int, row[4:])) for row in [*csv.reader(file)][1:]]
    assert (len(table), len(found), sorted(found)) == (40, 44, sorted(rows))
    assert table.schema.label is None


def test_public_gzip_and_sequence_files(out):
    table, _, _ = take(public_data("tfrecord-gzip"), out)
    assert (len(table), table.splits[0].name, bool(table.schema.label)) == (2, "validation", True)
    found = records(take(public_data("tfrecord-sequence"), out)[0])
    assert (len(found), sum("x_byte_seq" in record for record in found.values())) == (8, 4)
    assert found["sequence_example.tfrecord#0"]["x_int_seq"][0].tolist() == [*range(0, 100, 10)]


def test_recordio_joins_cut_records_and_needs_no_index(source, out):
    cut = jpeg(1).ljust(2000, b"\0") + MAGIC + MAGIC + b"x"
    found, _ = read(source, out, "a.rec", rec_bytes([(3, jpeg(0)), (-1, cut)]))
    assert found == [{"image": jpeg(0), "label": 3}, {"image": cut, "label": -1}]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([[0.5, 2.0], [1.0] * 40, 7], [{"labels": v} for v in ([0.5, 2], [1] * 40, [7])]),
        ([0.5, 2], [{"label": 0.5}, {"label": 2.0}]),
        ([[4.0], 2], [{"label": 4}, {"label": 2}]),
    ],
)
def test_recordio_keeps_every_label(source, out, labels, expected):
    found, _ = read(source, out, "a.rec", rec_bytes([(label, b"x") for label in labels]))
    assert found == [one | {"data": b"x"} for one in expected]


def test_recordio_without_headers_and_with_tables_of_contents(source, out):
    assert read(source, out, "a.rec", rec_frames([b"a", b""]))[0] == [{"data": b"a"}, {"data": b""}]
    data = rec_frames([packed([1.0, 2.0], b""), packed(5, jpeg(0), id=9)])
    found, table = read(source, out, "a.rec", data)
    assert (found, [*table.column("name")]) == ([{"image": jpeg(0), "label": 5}], ["a.rec#1 id=9"])
    assert [*skipped(out)] == ["a.rec#0"]


def test_a_cut_rec_names_file_and_offset(source, out):
    with pytest.raises(FeedrateError, match=r'a\.rec": the record at offset 36 is damaged or cut'):
        read(source, out, "a.rec", rec_bytes([(0, b"abcd")] * 2)[:-1])


@pytest.mark.parametrize(
    ("format", "more"), [("tar", {}), ("tfrecord", {}), ("recordio", {}), ("recordio", {"n": 1.5})]
)
def test_our_own_shards_read_without_their_manifest(source, out, format, more):
    given = [{"image": jpeg(n), "label": label} | more for n, label in enumerate(["b", "a", None])]
    table = spool((Incoming(str(n), r) for n, r in enumerate(given)), None, source, source / "t")
    folder = convert(table, format, source)
    (folder / "dataset.json").unlink()
    again, _, _ = take(folder, out, kind=format, seed=None)
    assert [*records(again).values()] == [*records(table).values()]
    assert again.schema.classes == ("a", "b")
