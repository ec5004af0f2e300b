"""Loose files: in place with annotations beside them, or copied."""

import json
import os
import shutil

import numpy as np
import pytest

import feedrate
from examples import clips, clips_json, coco
from feedrate.bench.scratch_copy import Staged, stage
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.verify import verify
from feedrate.durable import store
from feedrate.errors import FeedrateError
from feedrate.formats import coco_index, files, side_files
from feedrate.records.fields import Field, Schema
from feedrate.records.table import Table
from feedrate.sources.reading import Blob, Incoming, Part
from feedrate.storage.scratch import Scratch
from making import class_folders, convert, jpeg, records, scan, snapshot, spool, take, write_files
from schemas import comparable


def assert_holds(folder, table):
    def exact(record):
        return {key: comparable(value) for key, value in record.items() if key != "name"}

    assert {
        record["name"]: exact(record | {"split": split})
        for split in Manifest.load(folder).splits
        for record in feedrate.open(folder, split)
    } == {name: exact(record) for name, record in records(table).items()}


@pytest.fixture
def boxes(source, out):
    coco.make(source)
    return take(source, out)[0]


def test_images_stay_in_place_with_their_boxes_beside(boxes, source, out):
    folder = convert(boxes, "files", out, 40_000)
    manifest = Manifest.load(folder)
    beside = ["boxes", "classes", "crowd", "annotations"]
    assert manifest.layout == {"source": str(source), "beside": beside}
    sides = [f"{shard.name}.beside" for shard in manifest.shards]
    others = ["_feedrate", "dataset.json", "train.coco.json", "val.coco.json"]
    assert len(sides) > 2 and sorted(os.listdir(folder)) == sorted(sides + others)
    assert_holds(folder, boxes)
    dataset = feedrate.open(folder)
    read = [os.path.realpath(os.fsdecode(path)) for path in dataset.data_files(np.array([0]))]
    assert read == [str(source / dataset.name(0)), str(folder / sides[0])]


def test_a_damaged_side_file_is_named(boxes, out):
    folder = convert(boxes, "files", out)
    (folder / "train-000000.beside").write_bytes(b"short")
    assert "train-000000.beside" in verify(Manifest.load(folder))[0]
    with pytest.raises(FeedrateError, match=r"train-000000\.beside"):
        feedrate.open(folder)[0]


def test_many_side_files_do_not_use_up_the_descriptors(boxes, out, monkeypatch):
    monkeypatch.setattr(side_files, "_MAPPED", 3)
    folder = convert(boxes, "files", out, 1)
    dataset, before = feedrate.open(folder), len(os.listdir("/dev/fd"))
    assert len([*dataset]) == len(dataset.shards) == 48
    assert len(os.listdir("/dev/fd")) <= before + 3


def test_a_plain_folder_of_images_gets_only_our_index(source, out):
    class_folders(source, 6)
    folder = convert(scan(source, out)[0], "files", out)
    assert Manifest.load(folder).layout == {"source": str(source)}
    assert sorted(os.listdir(folder)) == ["_feedrate", "dataset.json"]


@pytest.mark.parametrize(("example", "beside"), [(clips, ["pose_lcam_front"]), (clips_json, None)])
def test_poses_go_beside_but_frames_from_a_zip_are_copied(source, out, example, beside):
    example.make(source)
    table = take(source, out, limit=16)[0]
    layout = Manifest.load(folder := convert(table, "files", out)).layout
    assert (layout.get("beside"), "source" in layout) == (beside, bool(beside))
    assert_holds(folder, table)


@pytest.mark.parametrize(
    ("other", "in_place"),
    [(b"x", True), (bytes(9999), False), (jpeg(0, (8, 8)), False)],
    ids=range(3),
)
def test_only_small_annotations_go_beside(source, out, other, in_place):
    given = [
        Incoming(name, {"image": Blob(Part(str(source / name))), "other": value})
        for name, value in zip(write_files(source, [*"abc"]), [other, None, b""], strict=True)
    ]
    schema = Schema((Field("image", "bytes"), Field("other", "bytes")))
    table = spool(given, schema, out, out / "samples.parquet")
    folder = convert(table, "files", out, 1)
    assert ("source" in Manifest.load(folder).layout) == in_place
    assert_holds(folder, table)


def test_a_copy_of_fixed_arrays_dotted_types_and_many_fields_is_whole(out):
    values = {"main": Blob(b"one", media="txt.gz"), "txt": Blob(b"other", media="gz")}
    values |= {"grid": np.eye(3, dtype=np.float16)} | {f"f.{n}": b"%d" % n for n in range(30)}
    fields = [Field(name, "bytes") for name in values]
    fields[2] = Field("grid", "array", dtype="float16", shape=(3, 3))
    given = [Incoming(name, values) for name in "ab"]
    table = spool(given, Schema((*fields,)), out, out / "samples.parquet")
    assert_holds(convert(table, "files", out), table)
    small = spool(
        [Incoming("a", {"x": b""})], Schema((Field("x", "bytes"),)), out, out / "x.parquet"
    )
    assert len([n for n in snapshot(convert(small, "files", out)) if n[:6] == "train-"]) == 1


def test_a_staged_copy_needs_neither_the_source_nor_the_original(boxes, source, out, tmp_path):
    folder = convert(boxes, "files", out)
    staged = Staged(Scratch(str(tmp_path / "node")), "test", "files")
    stage(folder, staged)
    loose = snapshot(staged.here() / "source")
    assert loose == {name: data for name, data in snapshot(source).items() if "jpg" in name}
    expected = records(boxes)
    shutil.rmtree(source), shutil.rmtree(out)
    assert not verify(Manifest.load(staged.here()))
    record = feedrate.open(staged.here())[5]
    assert record["annotations"] == expected[record["name"]]["annotations"]


def test_objects_on_s3_stay_in_place_too(boxes, source, out, prefix):
    for name, data in snapshot(source).items():
        store(prefix / "source", name, data)
    table = Table(boxes.path, prefix / "source", boxes.staging)
    folder = convert(table, "files", out, storage=prefix)
    assert "beside" in Manifest.load(folder).layout
    assert_holds(folder, boxes)


def awkward_boxes(source, category=0):
    random = np.random.default_rng(0)
    names = [*write_files(source, ["a b.jpg", 'é"\\.jpg', "深/c.jpg", "none.jpg"])]
    scaled = random.random((300, 4)) * 10.0 ** random.integers(-9, 9, (300, 4))
    annotations = [
        {"image_id": n % 3, "category_id": (category, 7, 99_999)[n % 5 % 3], "bbox": box}
        | {"iscrowd": n % 2}
        for n, box in enumerate([[0, 0, 0, 0], [-1.5, -2, 0, 0.01], *scaled.tolist()])
    ]
    images = [{"id": n, "file_name": name} for n, name in enumerate(names)]
    (source / "boxes.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return source / "boxes.json"


@pytest.mark.parametrize("in_place", [True, False])
def test_dali_reads_every_image_and_exactly_our_boxes(source, out, monkeypatch, in_place):
    dali = pytest.importorskip("nvidia.dali")
    monkeypatch.setattr(files, "alike", lambda *_: in_place)
    dataset = feedrate.open(convert(take(awkward_boxes(source), out)[0], "files", out, 2000))
    manifest = dataset.manifest
    assert ("source" in manifest.layout) == in_place
    with dali.Pipeline(len(dataset), num_threads=1, device_id=None) as pipeline:
        outputs = dali.fn.readers.coco(
            file_root=str(manifest.root),
            annotations_file=str(manifest.folder / coco_index.coco_name("train")),
            avoid_class_remapping=True,
            size_threshold=0,
            image_ids=True,
            name="reader",
        )
        pipeline.set_outputs(*outputs)
    images, boxes, classes, ids = pipeline.run()
    assert pipeline.epoch_size("reader") == len(dataset) == 4
    for n, record in enumerate(dataset):
        assert (images.at(n).tobytes(), ids.at(n).item()) == (record["image"], n)
        assert comparable(boxes.at(n)) == comparable(record["boxes"])
        assert classes.at(n).tolist() == record["classes"].tolist()


@pytest.mark.parametrize("category", [-1, 2**31])
def test_no_coco_file_is_written_that_dali_would_misread(source, out, category):
    table = take(awkward_boxes(source, category), out)[0]
    folder = convert(table, "files", out)
    assert not [name for name in os.listdir(folder) if "coco" in name]
    assert_holds(folder, table)
