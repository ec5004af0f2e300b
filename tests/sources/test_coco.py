"""COCO annotations as a source."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from examples import coco
from feedrate.errors import FeedrateError
from feedrate.records.fields import DETECTION
from making import jpeg, public_data, records, skipped, take, write_files

FIELDS = ["image", "boxes", "classes", "crowd", "annotations", "image_id"]


def document(names=("a.jpg", "b.jpg"), **changes):
    images = [
        {"id": n, "file_name": name, "width": 48, "height": 36} for n, name in enumerate(names)
    ]
    box = {"id": 7, "image_id": 0, "category_id": 3, "bbox": [1, 2, 3.5, 4]}
    whole = {"images": images, "annotations": [box], "categories": [{"id": 3, "name": "cat"}]}
    return json.dumps(whole | changes).encode()


def test_each_box_covers_its_object_and_ids_keep_their_gaps(source, out):
    count = coco.make(source)
    table, _, _ = take(source, out)
    found = records(table)
    assert (len(found), table.schema.content, skipped(out)) == (count, DETECTION, {})
    assert [(f.name, f.optional) for f in table.schema.fields] == [(f, False) for f in FIELDS]
    assert table.schema.classes == ("", "red", "green", "", "", "blue", "", "", "", "yellow")
    for name, record in found.items():
        assert name.startswith(record["split"]) and record["image"] == (source / name).read_bytes()
        pixels = np.asarray(Image.open(io.BytesIO(record["image"])), int)
        painted = np.full_like(pixels, coco.BACKGROUND)
        for (x, y, w, h), number in zip(
            record["boxes"].astype(int), record["classes"], strict=True
        ):
            painted[y : y + h, x : x + w] = coco.COLOURS[number]
        assert np.abs(pixels - painted).max() < 60
    empty, crowded = found["train2017/000000001021.jpg"], found["train2017/000000001035.jpg"]
    assert [(empty[f].shape, empty[f].dtype.name) for f in FIELDS[1:4]] == [
        ((0, 4), "float32"),
        ((0,), "int64"),
        ((0,), "uint8"),
    ]
    assert (empty["annotations"], empty["image_id"]) == (b"[]", 1021)
    assert crowded["crowd"][0] == 1
    assert "counts" in json.loads(crowded["annotations"])[0]["segmentation"]


def test_real_annotations_are_kept_unchanged(out):
    folder = public_data("coco")
    table, reading, _ = take(folder, out)
    assert reading.found == (
        "COCO annotations: train has 50 images and 470 annotations; "
        "val has 50 images and 382 annotations"
    )
    found = records(table)
    assert (len(found), skipped(out), table.schema.classes[90]) == (100, {}, "toothbrush")
    assert found["train2017/000000262284.jpg"]["boxes"].shape == (0, 4)
    for name, record in found.items():
        if record["image_id"] % 5 == 0:
            path = folder / "annotations" / f"instances_{name.split('/')[0]}.json"
            listed = json.loads(path.read_text())["annotations"]
            own = [one for one in listed if one["image_id"] == record["image_id"]]
            assert json.loads(record["annotations"]) == own
            assert record["boxes"].tolist() == np.float32([one["bbox"] for one in own]).tolist()


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}2017.json", "images/{}2017"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/data"),
        ("{}.json", "{}/images"),
    ],
)
def test_splits_with_the_same_file_names_each_find_their_own(source, out, annotations, images):
    names = [f"{images.format(s)}/{name}" for s in ("train", "val") for name in ("a.jpg", "b.jpg")]
    files = write_files(source, names)
    write_files(source, {annotations.format(split): document() for split in ("train", "val")})
    found = records(take(source, out)[0])
    assert {name: record["image"] for name, record in found.items()} == files
    assert [found[name]["split"] for name in names] == ["train", "train", "val", "val"]
    alone = records(take(source / annotations.format("val"), out / "alone")[0])
    assert {(r["split"], r["image"]) for r in alone.values()} == {
        ("val", files[n]) for n in names[2:]
    }


def test_a_split_never_takes_the_images_of_another(source, out):
    write_files(source, ["train/a.jpg", "train/b.jpg"])
    write_files(source, {"annotations/instances_val.json": document()})
    with pytest.raises(FeedrateError, match=r'"a\.jpg".*option root'):
        take(source, out)


def test_root_settles_where_the_images_are(source, out, tmp_path):
    files = write_files(source, ["day/a.jpg", "day/b.jpg", "night/a.jpg", "night/b.jpg"])
    write_files(source, {"boxes.json": document()})
    with pytest.raises(FeedrateError, match=r"day.*night.*option root"):
        take(source, out)
    root = shutil.move(source / "night", tmp_path / "elsewhere")
    write_files(root, ["c.jpg"])
    found = records(take(source / "boxes.json", out, root=str(root))[0])
    assert found["a.jpg"]["image"] == files["night/a.jpg"] and [*skipped(out)] == ["c.jpg"]


def test_paths_from_another_machine_are_found_by_their_last_part(source, out):
    write_files(source, ["images/a.jpg", "images/b.jpg"])
    write_files(source, {"result.json": document(["C:\\work\\a.jpg", "/nowhere/b.jpg"])})
    table, reading, _ = take(source, out)
    assert sorted(records(table)) == ["images/a.jpg", "images/b.jpg"]
    assert "last part" in reading.notes[0]


def test_instances_are_preferred_and_files_chooses(source, out):
    write_files(source, ["val/a.jpg", "val/b.jpg"])
    names = [
        f"annotations/{kind}_val.json" for kind in ("captions", "instances", "person_keypoints")
    ]
    write_files(
        source,
        {name: document(["a.jpg", "b.jpg"][:n]) for name, n in zip(names, (2, 2, 1), strict=True)},
    )
    table, reading, _ = take(source, out)
    assert len(table) == 2 and skipped(out) == dict.fromkeys(names[::2], "not read")
    assert "captions_val" in reading.notes[0] and "option files" in reading.notes[0]
    assert [*records(take(source, out, files="*/person_*")[0])] == ["val/a.jpg"]
    with pytest.raises(FeedrateError, match=r"a\.jpg.* is both .*option files"):
        take(source, out, files="*/{instances,person}*")


def test_what_does_not_pair_up_is_listed(source, out):
    write_files(source, ["a.jpg", "stray.jpg"])
    write_files(source, {"turned.jpg": jpeg(0, (36, 48))})
    orphan = [{"id": 1, "image_id": 99, "category_id": 3, "bbox": [0, 0, 1, 1]}]
    write_files(
        source, {"b.json": document(["a.jpg", "gone.jpg", "turned.jpg"], annotations=orphan)}
    )
    table, _, spooled = take(source, out, max_bad_percent=100)
    assert ([*records(table)], spooled.bad) == (["a.jpg"], 3)
    assert skipped(out) == {
        "gone.jpg": 'no such file, for image 1 of "b.json"',
        "b.json: image 99": 'not in "images", but has 1 annotation',
        "turned.jpg": "36 × 48 when upright, but annotated as 48 × 36",
        "stray.jpg": "in none of the annotation files that were read",
    }


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"bbox": [0, 0, float("nan"), 1]}, "not finite"),
        ({"bbox": [0, 0, 1e39, 1]}, "not finite"),
        ({"bbox": [0, 0, -1, 1]}, "negative size"),
        ({"bbox": [0, 0, "1", 1]}, "no bbox"),
        ({"bbox": []}, "no bbox"),
        ({"category_id": 4}, "category_id 4"),
        ({"category_id": [3]}, "no integer"),
        ({"iscrowd": 256}, "iscrowd"),
    ],
)
def test_a_bad_annotation_makes_its_image_bad(source, out, change, words):
    write_files(source, ["a.jpg", "b.jpg"])
    box = {"id": 7, "image_id": 0, "category_id": 3, "bbox": [0, 0, 1, 1]} | change
    write_files(source, {"boxes.json": document(annotations=[box])})
    assert [*records(take(source, out)[0])] == ["b.jpg"]
    assert skipped(out)["a.jpg"].startswith('annotation "7" has') and words in skipped(out)["a.jpg"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            document(images=[{"id": 1, "file_name": n} for n in "ab"]),
            '"a" and "b" both have the id',
        ),
        (document(["a.jpg", "./a.jpg"]), 'both image "0" .* and image "1"'),
        (document(images=[{"id": 1}]), r"images\[0\] lacks"),
        (document(categories=[{"id": 3, "name": n} for n in "xy"]), 'category 3 is "x"'),
        (document(annotations={}), 'expected "annotations" to be a list'),
        (b"[]", 'expected "images"'),
        (document()[:-9], "not valid JSON"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_trusted_is_refused(source, out, text, words):
    write_files(source, {"a.jpg": jpeg(0), "boxes.json": text})
    with pytest.raises(FeedrateError, match=words):
        take(source / "boxes.json", out, "coco")


@pytest.mark.parametrize("number", [-1, 2**40])
def test_odd_category_ids_are_kept_without_names(source, out, number):
    write_files(source, ["a.jpg", "b.jpg"])
    boxes = [{"id": 1, "image_id": 0, "category_id": number, "bbox": [0, 0, 0, 0]}] * 2
    categories = [{"id": number, "name": "cat"}]
    write_files(source, {"boxes.json": document(annotations=boxes, categories=categories)})
    table, reading, _ = take(source, out)
    assert (records(table)["a.jpg"]["classes"].tolist(), table.schema.classes) == ([number] * 2, ())
    assert "without their names" in reading.notes[-1] and 'annotation ids "1"' in reading.notes[0]


def test_an_id_matches_as_text_or_number_and_ids_that_never_do_are_refused(source, out):
    def box(image_id):
        return [{"id": 1, "image_id": image_id, "category_id": 3, "bbox": [1, 2, 3, 4]}]

    files = {"a.jpg": jpeg(0), "b.jpg": jpeg(1), "x.json": document(annotations=box("1")) + b"\n"}
    write_files(source, files)
    assert records(take(source / "x.json", out)[0])["b.jpg"]["boxes"].tolist() == [[1, 2, 3, 4]]
    write_files(source, {"x.json": document(annotations=box("a") + box("b"))})
    with pytest.raises(FeedrateError, match="no annotation has the id of an image"):
        take(source / "x.json", out)
