"""Masks, boxes and text that lie in files of their own."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from feedrate.errors import FeedrateError
from layouts import (
    OBJECT,
    YOLO_BOX,
    YOLO_POLYGON,
    Read,
    fill,
    lines,
    mask,
    photo,
    sound,
    voc_xml,
)
from making import encoded, skipped


def numbered_mask(n):
    return mask(n + 1)


def png(n):
    return photo(n, "PNG")


def inside(record):
    x, y, *_ = OBJECT
    return np.asarray(Image.open(io.BytesIO(record["mask"])))[y, x]


TRAIN, TWO = {"train": 4}, {"train": 4, "val": 4}
MASKS = {
    "folders": ({"image/#.png": png, "label/#.png": numbered_mask}, TRAIN),
    "no telling word": ({"rgb/#.jpg": photo, "y/#.png": numbered_mask}, TRAIN),
    "suffix": ({"p#.rf.0#.jpg": photo, "p#.rf.0#_mask.png": numbered_mask}, TRAIN),
    "two suffixes": ({"#_sat.jpg": photo, "#_mask.png": numbered_mask}, TRAIN),
    "prefixes": ({"img_#.png": png, "mask_#.png": numbered_mask}, TRAIN),
    "prefixes in folders": ({"im/image#.jpg": photo, "gt/gt#.png": numbered_mask}, TRAIN),
    "extension": ({"a#.jpg": photo, "a#.png": numbered_mask}, TRAIN),
    "sub-folder": ({"a#.JPG": photo, "masks/a#.png": numbered_mask}, TRAIN),
    "VOC": (
        {
            "VOC/JPEGImages/a#.jpg": photo,
            "VOC/SegmentationClass/a#.png": lambda n: mask(n + 1, "P"),
            "VOC/SegmentationObject/a#.png": mask(9, "P"),
        },
        TRAIN,
    ),
    "splits first": (
        {
            f"{split}/{part}": content
            for split in TWO
            for part, content in (("images/#.jpg", photo), ("masks/#.png", numbered_mask))
        },
        TWO,
    ),
    "ADE20K": (
        {
            f"{part}/{split}/ADE_{split[:3]}_#.{ending}": content
            for split in ("training", "validation")
            for part, ending, content in (
                ("images", "jpg", photo),
                ("annotations", "png", numbered_mask),
            )
        },
        {"train": 4, "validation": 4},
    ),
    "CamVid": (
        {f"{s}/#.png": png for s in TWO} | {f"{s}annot/#.png": numbered_mask for s in TWO},
        TWO,
    ),
    "splits in the folders' names": (
        {f"{s}_images/#.jpg": photo for s in TWO}
        | {f"{s}_masks/#_L.png": numbered_mask for s in TWO},
        TWO,
    ),
    "ISIC": (
        {f"Task1-2_{s}_Input/I_{s[0]}#.jpg": photo for s in ("Training", "Test")}
        | {f"Task1_{s}_GroundTruth/I_{s[0]}#_seg.png": numbered_mask for s in ("Training", "Test")},
        {"train": 4, "test": 4},
    ),
    "Cityscapes": (
        {
            f"{top}/{split}/{city}/{city}_0#_{ending}.png": content
            for split, city in (("train", "ulm"), ("val", "bonn"))
            for top, ending, content in (
                ("leftImg8bit", "leftImg8bit", png),
                ("gtFine", "gtFine_labelIds", numbered_mask),
                ("gtFine", "gtFine_instanceIds", mask(7)),
                ("gtFine", "gtFine_color", mask((9, 99, 0), "RGB")),
            )
        },
        TWO,
    ),
    "videos with lists": (
        {f"JPEGImages/480p/{v}/0#.jpg": photo for v in ("bear", "car")}
        | {f"Annotations/480p/{v}/0#.png": numbered_mask for v in ("bear", "car")}
        | {"ImageSets/2017/train.txt": "bear\n", "ImageSets/2017/val.txt": "car\n"},
        TWO,
    ),
    "patients": (
        {f"{p}/{p}_#.tif": lambda n: photo(n, "TIFF") for p in ("CS_49", "DU_58")}
        | {f"{p}/{p}_#_mask.tif": lambda n: mask(n + 1, kind="TIFF") for p in ("CS_49", "DU_58")},
        {"train": 8},
    ),
}


@pytest.mark.parametrize("layout", MASKS)
def test_each_image_gets_its_own_mask_and_no_label(source, out, layout):
    files, splits = MASKS[layout]
    written = fill(source, files)
    read = Read(source, out)
    assert (read.splits, read.fields, read.result.bad) == (splits, {"image", "mask"}, 0)
    mains = [p for p, content in files.items() if content in (photo, png) or p.endswith("_#.tif")]
    for name, record in read.records.items():
        (number,) = {n for p in mains for n in range(4) if p.replace("#", str(n)) == name}
        assert (record["image"], inside(record)) == (written[name], number + 1)
        assert record["mask"] in written.values()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_classes.csv", lines("Pixel Value, Class", "0, background", "1, road", "2, big tree")),
        ("class_names.txt", lines("__ignore__", "background", "road", "big tree")),
        ("classes.txt", lines("2 big tree", "0 background", "1 road")),
        ("labels.txt", "background\r\nroad\r\nbig tree".encode("utf-16")),
        (
            "labelmap.txt",
            lines("# label:rgb", "background:0,0,0::", "road:9,0,0::", "big tree:0,9,0::"),
        ),
    ],
)
def test_a_list_beside_the_masks_names_their_classes(source, out, name, text):
    fill(source, {"images/#.jpg": photo, "masks/#.png": mask(2), name: text})
    assert Read(source, out).classes == ("background", "road", "big tree")


def test_colours_become_the_numbers_that_a_list_gives_them(source, out):
    table = lines("name,r,g,b", "void,0,0,0", "sky,128,128,128", "road,128,64,128")
    files = {
        "a/#.jpg": photo,
        "a_labels/#.png": mask((128, 64, 128), "RGB"),
        "class_dict.csv": table,
    }
    fill(source, files | {"a_labels/3.png": mask((1, 2, 3), "RGB")})
    read = Read(source, out)
    assert ([*map(inside, read.records.values())], read.classes[2]) == ([2, 2, 2], "road")
    assert "has the colour (1, 2, 3), which no class has" in skipped(out)["a/3.jpg"]


def test_colours_with_no_list_are_stored_and_pointed_out(source, out):
    fill(source, {"images/#.jpg": photo, "masks/#.png": mask((128, 64, 128), "RGB")})
    fields = {field.name: field for field in Read(source, out).table.schema.fields}
    assert "has colours" in fields["mask"].no_rgb


def test_a_missing_or_differently_sized_mask_is_a_bad_sample(source, out):
    fill(source, {"images/#.jpg": photo, "masks/#.png": mask(1)}, 8)
    fill(source, {"masks/1.png": mask(1, size=(61, 40)), "masks/9.png": mask(1)})
    (source / "masks/2.png").unlink()
    assert (len(Read(source, out).records), skipped(out)) == (
        6,
        {
            "images/1.jpg": '"masks/1.png": 61 × 40, but its image is 60 × 40',
            "images/2.jpg": "it has no mask",
            "masks/9.png": "it is the mask of no image",
        },
    )


def test_a_split_with_no_masks_at_all_is_kept(source, out):
    fill(
        source,
        {"train/images/#.jpg": photo, "train/masks/#.png": mask(1), "test/images/#.jpg": photo},
    )
    read = Read(source, out)
    assert (read.splits, read.result.bad) == ({"train": 4, "test": 4}, 0)
    assert '"test" has no files for mask' in read.notes


def yolo_line(n):
    return f"{n % 2} {YOLO_POLYGON if n % 2 else YOLO_BOX}\n"


def yolo(image, label, splits=("train", "val")):
    return {
        pattern.format(split): content
        for split in splits
        for pattern, content in ((image, photo), (label, yolo_line))
    }


NAMES = "names: [cat, dog]\n"
BOXES = {
    "splits first": yolo("{}/images/#.jpg", "{}/labels/#.txt")
    | {"data.yaml": "train: ../train/images\nval: ../val/images\n" + NAMES},
    "images first": yolo("images/{}/#.jpg", "labels/{}/#.txt")
    | {"pets.yml": "path: /elsewhere\nnames:\n  0: cat\n  1: dog\n"},
    "years": yolo("images/{}2017/#.jpg", "labels/{}2017/#.txt") | {"classes.txt": "cat\ndog\n"},
    "side by side": yolo("{}/#.jpg", "{}/#.txt") | {"train/_darknet.labels": "cat\ndog"},
    "splits that only data.yaml tells": yolo("images/{}/#.jpg", "labels/{}/#.txt", "ab")
    | {"data.yaml": "train: /home/me/images/a\nval: [images/b]\n" + NAMES},
    "Darknet": yolo("obj/{}#.jpg", "obj/{}#.txt", "ab")
    | {"obj.names": "cat\ndog\n"}
    | {
        f"{s}.txt": lines(*(f"data/obj/{p}{n}.jpg" for n in range(4)))
        for s, p in (("train", "a"), ("val", "b"))
    },
    "VOC": {f"JPEGImages/{p}#.jpg": photo for p in "ab"}
    | {f"Annotations/{p}#.xml": lambda n: voc_xml(["cat", "dog"][n % 2]) for p in "ab"}
    | {
        f"ImageSets/Main/{name}.txt": lines(*(f"{p}{n}{rest}" for p in own for n in range(4)))
        for name, own, rest in (
            ("train", "a", ""),
            ("val", "b", ""),
            ("trainval", "ab", ""),
            ("cat_val", "b", " -1"),
        )
    },
    "XML beside": {f"{s}/#.jpg": photo for s in TWO}
    | {f"{s}/#.xml": lambda n: voc_xml(["cat", "dog"][n % 2]) for s in TWO},
}


@pytest.mark.parametrize("layout", BOXES)
def test_every_layout_of_boxes_gives_the_fields_of_coco(source, out, layout):
    fill(source, BOXES[layout])
    read = Read(source, out)
    assert (read.splits, read.classes, read.result.bad) == (TWO, ("cat", "dog"), 0)
    assert read.fields == {"image", "image_id", "boxes", "classes", "crowd", "annotations"}
    assert len({*read.column("image_id").values()}) == 8
    for name, record in read.records.items():
        assert record["boxes"].dtype == np.float32
        np.testing.assert_allclose(record["boxes"], [OBJECT], atol=1e-4)
        assert record["classes"].tolist() == [int(name[-5]) % 2]


def test_data_yaml_stands_for_its_folder(source, out):
    fill(source, BOXES["images first"])
    assert Read(source / "pets.yml", out).splits == TWO


def test_an_image_with_no_objects_is_kept_and_a_bad_annotation_is_named(source, out):
    texts = ["", "2 " + YOLO_BOX, "0 24 16 24 16", "0 0.4 0.4 0.4", "0 0,4 0,4 0,4 0,4"]
    files = {f"labels/{n}.txt": text for n, text in enumerate(texts, 1)}
    fill(source, {"images/#.jpg": photo, "labels/#.txt": yolo_line, "data.yaml": NAMES} | files, 12)
    (source / "labels/0.txt").unlink()
    read = Read(source, out)
    assert [read.records[f"images/{n}.jpg"]["boxes"].shape for n in (0, 1)] == [(0, 4)] * 2
    reasons = skipped(out)
    assert [reasons[f"images/{n}.jpg"].partition("line 1 ")[2] for n in range(2, 6)] == [
        "has the class 2, but there are 2 names",
        "has numbers that are no shares of the picture's sides",
        "has 3 numbers, and so is neither a box nor a polygon",
        "is not a class and numbers",
    ]


def test_yolo_boxes_are_in_the_upright_picture_and_keypoints_are_no_polygon(source, out):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = encoded(Image.new("RGB", (40, 60)), exif=exif)
    pose = f"0 {YOLO_BOX} 0.9 0.9 0.1 0.1"
    fill(
        source,
        {"images/#.jpg": turned, "labels/#.txt": pose, "data.yaml": NAMES + "kpt_shape: [2, 2]"},
    )
    record = Read(source, out).records["images/0.jpg"]
    np.testing.assert_allclose(record["boxes"], [OBJECT], atol=1e-4)
    assert json.loads(record["annotations"])[0]["yolo_keypoints"] == [0.9, 0.9, 0.1, 0.1]


def test_broken_xml_is_a_bad_sample_and_limit_keeps_the_classes(source, out):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    broken = {
        "0.xml": voc_xml("c0")[:-9],
        "1.xml": voc_xml("c1", size=(9, 9)),
        "2.xml": f'<!DOCTYPE a [<!ENTITY e0 "a">{entities}]><annotation>&e12;</annotation>',
    }
    fill(source, {"#.jpg": photo, "#.xml": lambda n: voc_xml(f"c{n}")} | broken, 8)
    whole = Read(source, out)
    assert sorted(skipped(out)) == ["0.jpg", "1.jpg", "2.jpg"]
    assert Read(source, out, limit=2, max_bad_percent=100).classes == whole.classes


def test_captions_beside_images_keep_class_folders_but_not_shard_numbers(source, out):
    caption = "Ein Café\r\nam See. "
    texts = {"cat/#.txt": caption.encode("utf-8-sig"), "dog/#.txt": caption.encode("utf-16")}
    fill(source / "a", {"cat/#.jpg": photo, "dog/#.jpg": photo} | texts)
    read = Read(source / "a", out)
    assert {*read.column("text").values()} == {"Ein Café\nam See."}
    assert read.class_names()["dog/1.jpg"] == "dog"
    for shard in ("00000", "00001"):
        files = {"#.jpg": photo, "#.txt": lambda n: f"{n} boats", "#.json": '{"url": "u"}'}
        fill(source / "b", {f"{shard}/{shard}000{name}": own for name, own in files.items()})
        fill(source / "b", {f"{shard}_stats.json": "{}"})
    read = Read(source / "b", out)
    assert (read.fields, read.classes) == ({"image", "text", "json"}, ())
    assert read.column("text")["00001/000010002.jpg"] == "2 boats"


def test_librispeech_has_three_splits_with_text_and_no_speaker_as_label(source, out):
    for speaker, top in enumerate(("train-clean-100", "dev-clean", "test-clean"), 19):
        text = lines(*(f"{speaker}-7-000{n} SENTENCE {n}, OF {speaker}" for n in range(4)))
        folder = f"LibriSpeech/{top}/{speaker}/7/{speaker}-7"
        fill(source, {f"{folder}-000#.wav": sound, f"{folder}.trans.txt": text})
    fill(source, {"LibriSpeech/SPEAKERS.TXT": "19 | F | train-clean-100 | 25.19 | Somebody\n"})
    read = Read(source, out)
    assert (read.splits, read.fields) == ({"train": 4, "dev": 4, "test": 4}, {"audio", "text"})
    assert read.column("text")["LibriSpeech/dev-clean/20/7/20-7-0002.wav"] == "SENTENCE 2, OF 20"


def test_transcripts_in_a_folder_of_their_own(source, out):
    for speaker in ("p225", "p226"):
        fill(
            source,
            {f"wav48/{speaker}/{speaker}_#.wav": sound, f"txt/{speaker}/{speaker}_#.txt": "Hi."},
        )
    read = Read(source, out)
    assert (read.splits, read.fields) == ({"train": 8}, {"audio", "text"})


def test_a_list_gives_the_labels_of_the_split_that_has_no_class_folders(source, out):
    for name in ("n1", "n2"):
        boxes = lines(*(f"{name}_{n}.JPEG\t{n}\t1\t20\t21" for n in range(4)))
        fill(
            source,
            {f"train/{name}/images/{name}_#.JPEG": photo, f"train/{name}/{name}_boxes.txt": boxes},
        )
    rows = lines(*(f"val_{n}.JPEG\tn{2 - n % 2}\t0\t{n}\t20\t21" for n in range(4)))
    fill(source, {"val/images/val_#.JPEG": photo, "test/images/test_#.JPEG": photo})
    fill(source, {"val/val_annotations.txt": rows, "wnids.txt": "n1\nn2\n"})
    names = Read(source, out).class_names()
    assert [names[f"val/images/val_{n}.JPEG"] for n in range(4)] == ["n2", "n1", "n2", "n1"]
    assert (names["train/n2/images/n2_0.JPEG"], names["test/images/test_0.JPEG"]) == ("n2", None)


def test_lists_give_class_folders_their_splits(source, out):
    lists = {"validation_list.txt": "no/0.wav\nyes/1.wav\n", "testing_list.txt": "no/1.wav\n"}
    fill(source, {"yes/#.wav": sound, "no/#.wav": sound} | lists)
    read = Read(source, out)
    assert (read.splits, read.classes) == ({"train": 5, "validation": 2, "test": 1}, ("no", "yes"))
    assert [read.column("split")[n] for n in ("yes/0.wav", "no/0.wav")] == ["train", "validation"]


def test_the_users_own_patterns_give_fields_splits_and_labels(source, out):
    for split, label in (("train", "x"), ("dev", "y")):
        fill(source, {f"{label}/{split}_#-rgb.jpg": photo, f"maps/{split}/#.png": numbered_mask})
        fill(source, {f"notes/#.{split}.md": lambda n: f"note {n}"})
    patterns = {
        "image": "{label}/{split}_{id}-rgb.*",
        "mask": "maps/{split}/{id}.png",
        "text": "notes/{id}.{split}.md",
    }
    read = Read(source, out, patterns=[patterns])
    record = read.records["y/dev_2-rgb.jpg"]
    assert (record["split"], record["label"], record["text"], inside(record)) == (
        "dev",
        1,
        "note 2",
        3,
    )


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (
            {"image": "images/{name}.jpg", "mask": "mask/{name}.png"},
            'no mask like "mask/{name}.png"',
        ),
        ({"image": "images/{name}.jpg", "mask": "masks/*.png"}, "share no placeholder"),
        ({"image": "images/{1}.jpg"}, "no plain name"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused(source, out, patterns, message):
    fill(source, {"images/#.jpg": photo, "masks/#.png": mask(1)})
    with pytest.raises(FeedrateError, match=message):
        Read(source, out, patterns=[patterns])


@pytest.mark.parametrize(
    ("name", "row"),
    [("metadata.csv", "a#|Dr. No, he said|Doctor"), ("all.txt", "wavs/a#.wav|7|Dr. No, he said")],
)
def test_a_transcript_after_a_bar_is_whole(source, out, name, row):
    fill(source, {"wavs/a#.wav": sound, name: lines(*(row.replace("#", str(n)) for n in range(4)))})
    assert {*Read(source, out).column("text").values()} == {"Dr. No, he said"}


def test_the_path_in_data_yaml_says_where_the_dataset_is(source, out):
    for name in ("pets", "other"):
        fill(source / name, yolo("images/{}/#.jpg", "labels/{}/#.txt"))
    fill(source, {"cfg/pets.yaml": "path: ../pets\n" + NAMES})
    read = Read(source / "cfg/pets.yaml", out)
    assert (read.splits, read.classes) == (TWO, ("cat", "dog"))
