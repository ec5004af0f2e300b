"""Parquet files, and folders of them as Hugging Face lays them out."""

import datetime
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import examples.parquet
import making
from examples.pictures import jpeg
from feedrate import limits
from feedrate.errors import FeedrateError
from making import records, skipped, take


def write(path, columns, features=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), path, **options)
    return path


def test_the_example_keeps_its_splits_and_the_order_of_its_classes(source, out):
    count = examples.parquet.make(source)
    (source / "README.md").write_text("# Hands")
    table, reading, _ = take(source, out)
    assert (reading.found, len(table)) == ("3 Parquet files with 60 rows", count)
    assert table.schema.classes == ("rock", "paper", "scissors")
    assert [records(table)[name]["split"] for name in ("47.jpg", "48.jpg")] == ["train", "test"]
    assert [*skipped(out)] == ["README.md"]
    making.assert_whole(table, out, {f"{n}.jpg": (jpeg(n), n % 3) for n in range(48)})


def test_every_row_of_images_has_a_name_of_its_own(source, out):
    (source / "beside.jpg").write_bytes(jpeg(3))
    images = [{"bytes": jpeg(n), "path": path} for n, path in enumerate(["a.jpg", "a.jpg", None])]
    images += [{"bytes": None, "path": "beside.jpg"}, None, {"bytes": None, "path": "gone.jpg"}]
    table, _, spooled = take(write(source / "t.parquet", {"img": images}, row_group_size=2), out)
    names = ["a.jpg", "t.parquet:2:a.jpg", "t.parquet:3", "beside.jpg"]
    assert {k: row["image"] for k, row in records(table).items()} == {
        name: jpeg(n) for n, name in enumerate(names)
    }
    assert (spooled.bad, [*skipped(out)]) == (2, ["gone.jpg", "t.parquet:5"])


def test_columns_keep_their_types(source, out):
    sound = io.BytesIO()
    soundfile.write(sound, np.zeros(80), 8000, format="FLAC")
    columns = {
        "speech": [{"bytes": sound.getvalue(), "path": "s.flac"}],
        "tags": [[2, 0]],
        "vector": pa.array([[0.1, np.nan]], pa.list_(pa.float32())),
        "boxes": pa.array([[[1, 2], [3, 4]]], pa.list_(pa.list_(pa.uint8()))),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6).reshape(1, 2, 3)),
        "ragged": [[[1], [2, 3]]],
        "meta": [{"zip": "007", "inner": {"big": 2**62 + 1}, "raw": b"\0"}],
        "views": [[jpeg(0), jpeg(1)]],
        "day": [datetime.date(2024, 2, 1)],
        "hash": pa.array([2**64 - 1], pa.uint64()),
        "kind": pa.array(["x"]).dictionary_encode(),
    }
    features = {"speech": {"_type": "Audio"}}
    features["tags"] = {"_type": "List", "feature": {"_type": "ClassLabel", "names": [*"cba"]}}
    table, _, _ = take(write(source / "t.parquet", columns, features), out)
    row = records(table)["s.flac"]
    assert row.pop("vector").tobytes() == np.array([0.1, np.nan], "float32").tobytes()
    assert (row["boxes"].dtype, table.schema.classes) == ("uint8", ("c", "b", "a"))
    assert {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in row.items()} == {
        "split": "train",
        "audio": sound.getvalue(),
        "labels": [2, 0],
        "boxes": [[1, 2], [3, 4]],
        "tensor": [[0, 1, 2], [3, 4, 5]],
        "ragged": b"[[1], [2, 3]]",
        "meta/zip": "007",
        "meta/inner/big": 2**62 + 1,
        "meta/raw": b"\0",
        "views/0": jpeg(0),
        "views/1": jpeg(1),
        "day": "2024-02-01",
        "hash": str(2**64 - 1),
        "kind": "x",
    }


def test_a_parquet_file_may_list_files(source, out):
    making.write_files(source, ["images/7.jpg"])
    table, _, _ = take(write(source / "t.parquet", {"image_id": [7], "label": ["cat"]}), out)
    assert records(table) == {"images/7.jpg": {"split": "train", "image": jpeg(0), "label": 0}}


def test_the_hub_names_its_own_splits_and_its_configs_must_be_chosen(source, out):
    for name in ("en/train", "en/test_hard", "fr/train"):
        write(source / f"{name}-00000-of-00001-0a1b2c3d4e5f6a7b.parquet", {"text": [name]})
    with pytest.raises(FeedrateError, match=r'(?s)"en/.*"fr/.*files: "en/'):
        take(source, out)
    rows = records(take(source, out, files="en/*")[0]).values()
    assert {r["split"]: r["text"] for r in rows} == {
        "train": b"en/train",
        "test_hard": b"en/test_hard",
    }


def test_shards_that_disagree_on_their_classes_are_refused(source, out):
    for name, classes in (("train", "ab"), ("test", "ba")):
        features = {"label": {"_type": "ClassLabel", "names": [*classes]}}
        write(source / f"{name}.parquet", {"text": ["x"], "label": [0]}, features)
    with pytest.raises(FeedrateError, match="different classes"):
        take(source, out)


def test_damage_and_huge_values_are_refused(source, out, monkeypatch):
    path = write(source / "t.parquet", {"image": [jpeg(0)]}, write_page_checksum=True)
    whole = path.read_bytes()
    for data in (whole[:-20], whole[:300] + bytes([whole[300] ^ 1]) + whole[301:]):
        path.write_bytes(data)
        with pytest.raises(FeedrateError, match=r't\.parquet" .* cut short or damaged'):
            take(path, out)
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 100_000)
    with pytest.raises(FeedrateError, match=r'column "big" unpacks to .* past the limit'):
        take(write(path, {"big": [bytes(200_000)]}), out)
