"""A reading accounts for the source, or the run stops with options that settle it."""

import random

import pytest

from feedrate.errors import FeedrateError
from feedrate.sources.detection import detect
from layouts import Read, answer, asked, fill, lines, mask, photo, sound, voc_xml
from making import encoded, picture

CLASSES = {"cat/#.jpg": photo, "dog/#.jpg": photo}


@pytest.mark.parametrize(
    "files",
    [
        CLASSES | {"README.txt": "Pets", "classes.txt": "cat\ndog\n", "cat/notes.txt": "old"},
        CLASSES
        | {"list.txt": lines(*(f"{c}/{n}.jpg {len(c)}" for c in ("cat", "dog") for n in range(4)))},
        CLASSES
        | {"train.py": "", "cat/0.xmp": "", "cat/1.xmp": "", "demo.mp4": "", "paper.pdf": ""},
        {"cat/cat.#.jpg": photo, "dog/dog.#.jpg": photo},
        {"with_mask/#.jpg": photo, "without_mask/#.jpg": photo},
        {"mask/#.jpg": photo, "face/#.jpg": photo},
        {"circle/#.png": mask(255), "square/#.png": mask(255)},
        {"00000/00000_#.jpg": photo, "00001/00000_#.jpg": photo},
        {"PetImages/cat/#.jpg": photo, "PetImages/dog/#.jpg": photo},
    ],
)
def test_class_folders_with_litter_need_no_option(source, out, files):
    fill(source, files)
    assert detect(source)[0] == "folder"
    read = Read(source, out)
    assert read.splits == {"train": 8}
    assert all(name.split("/")[-2] == own for name, own in read.class_names().items())


@pytest.mark.parametrize(
    "folders",
    [
        {"data/train/cat": "train", "data/train/dog": "train", "data/val/cat": "val"},
        {"cat/train": "train", "cat/test": "test", "dog/train": "train"},
        {"cat": "train", "cat/val": "val", "dog": "train"},
        {
            "seg_train/seg_train/cat": "train",
            "seg_train/seg_train/dog": "train",
            "seg_test/seg_test/dog": "test",
        },
        {"train2017/cat": "train", "train2017/dog": "train", "val2017/dog": "val"},
        {"TrainSet/cat": "train", "TrainSet/dog": "train", "testset/cat": "test"},
        {"train/cat": "train", "test-clean/dog": "test-clean", "test-other/dog": "test-other"},
        {"train/cat": "train", "train/train": "train", "val/train": "val"},
    ],
)
def test_a_split_is_found_at_any_depth_and_in_a_longer_name(source, out, folders):
    fill(source, {f"{folder}/{n}-#.jpg": photo for n, folder in enumerate(folders)}, 2)
    read = Read(source, out)
    assert {
        name.rpartition("/")[0]: split for name, split in read.column("split").items()
    } == folders
    assert all(own in name.split("/") for name, own in read.class_names().items())
    assert len(read.classes) == 2


def test_no_held_out_folder_ends_up_in_another_split_unasked(source, out):
    rng, words = (
        random.Random(0),
        ["cat", "dog", "images", "train", "train_set", "val", "my_test", "test2"],
    )
    for trial in range(60):
        folders = {
            "/".join(rng.choices(words, k=rng.randint(1, 3))) for _ in range(rng.randint(2, 5))
        }
        fill(source / str(trial), {f"{f}/{n}.jpg": photo for n, f in enumerate(folders)})
        try:
            splits = Read(source / str(trial), out).column("split")
        except FeedrateError as error:
            assert "Choose what to give as source" in str(error), folders
            continue
        for name, split in splits.items():
            for word in {"val", "test"}:
                assert word not in name or word in split, (name, split, folders)


def test_a_lone_test_folder_among_classes_asks(source, out):
    fill(source, CLASSES | {"test/t#.jpg": photo})
    answers = asked(source, out, '"test" may be a split, or a class')
    assert answer(answers, "no splits").classes == ("cat", "dog", "test")
    assert answer(answers, "leave").splits == {"train": 8}
    assert len(answer(answers, "are splits").splits) == 3


def test_folders_that_name_a_split_and_a_class_ask(source, out):
    fill(source, {f"{c}_{s}/{s}#.jpg": photo for c in ("cats", "dogs") for s in ("train", "test")})
    both = answer(asked(source, out, "name splits, and something else"), "a split and a class")
    assert (both.splits, both.classes) == ({"train": 8, "test": 8}, ("cats", "dogs"))


def test_a_class_above_or_below_the_split_asks(source, out):
    folders = (
        f"{a}/{s}/{c}" for a in ("art", "web") for s in ("train", "val") for c in ("cat", "dog")
    )
    fill(source, {f"{folder}/{n}-#.jpg": photo for n, folder in enumerate(folders)}, 1)
    answers = asked(source, out, "outer folder, or an inner")
    assert [(read.classes, read.splits) for read in answers.values()] == [
        (classes, {"train": 4, "val": 4}) for classes in (("art", "web"), ("cat", "dog"))
    ]


def test_files_that_are_named_after_splits_ask(source, out):
    fill(source, {"train_#.jpg": photo, "val_1#.jpg": photo})
    assert [own.splits for own in asked(source, out, "named after splits").values()] == [
        {"train": 4, "val": 4},
        {"train": 8},
    ]


@pytest.mark.parametrize(
    "folders", [("part1/a", "part2/b"), ("00000/img0", "01000/img1"), ("3f/3f0", "a0/a07")]
)
def test_numbers_of_shards_are_not_taken_for_classes(source, out, folders):
    fill(source, {f"{folder}#.jpg": photo for folder in folders})
    answers = asked(source, out, "look like the numbers of shards")
    assert [len(read.classes) for read in answers.values()] == [0, 2]


def smaller(n):
    return encoded(picture(n, (60, 40)).resize((30, 20)))


@pytest.mark.parametrize(
    "files",
    [
        {"input/#.jpg": photo, "target/#.jpg": photo},
        {"A/#.jpg": photo, "B/#.jpg": photo},
        {"day/scene-#9f.jpg": photo, "night/scene-#9f.jpg": photo}
        | {"day/x.jpg": photo, "night/x.jpg": photo},
        {"big/#.jpg": lambda n: encoded(picture(n, (60, 40))), "little/#.jpg": smaller},
        {"photos/#.jpg": photo, "drawn/#.png": mask(255)},
    ],
)
def test_folders_that_pair_up_are_not_taken_for_classes(source, out, files):
    count = len(fill(source, files))
    answers = asked(source, out, "pair up by name")
    paired = answer(answers, "keep them")
    assert (len(paired.records), len(paired.fields), paired.classes) == (count // 2, 2, ())
    assert len(answer(answers, "leave them out").records) == count // 2
    assert len(answer(answers, "folders are classes").classes) == 2


def test_masks_that_do_not_pair_up_ask(source, out):
    fill(source, {"scans/a#.jpg": photo, "output/9#.png": mask(1)})
    assert len(answer(asked(source, out, "look like masks"), "leave them out").records) == 4


def test_two_kinds_of_masks_ask_which(source, out):
    fill(source, {"images/#.jpg": photo, "masks_a/#.png": mask(1), "masks_b/#.png": mask(2)})
    answers = asked(source, out, "several kinds of annotation")
    assert len({read.records["images/0.jpg"]["mask"] for read in answers.values()}) == 2


def test_voc_with_masks_for_only_some_images_asks_for_the_task(source, out):
    files = {"JPEGImages/a#.jpg": photo, "Annotations/a#.xml": voc_xml("cat")}
    files |= {f"SegmentationClass/a{n}.png": mask(1, "P") for n in (0, 7)}
    files |= {"ImageSets/Segmentation/train.txt": "a7\n", "ImageSets/Segmentation/val.txt": "a0\n"}
    files |= {"ImageSets/Main/train.txt": lines(*(f"a{n}" for n in range(6)))}
    fill(source, files | {"ImageSets/Main/val.txt": "a6\na7\n"}, 8)
    answers = asked(source, out, "several kinds of annotation")
    assert answer(answers, "as boxes").splits == {"train": 6, "val": 2}
    masks = answer(answers, "as mask")
    assert (masks.splits, masks.result.bad) == ({"train": 1, "val": 1}, 0)


@pytest.mark.parametrize(
    ("name", "text", "what"),
    [
        (
            "label_2/#.txt",
            "Car 0.00 0 -1.5 599.4 156.4 629.7 189.2 2.8 2.6 12.3 0.4 1.4 69.4 -1.5",
            "KITTI",
        ),
        ("labelTxt/#.txt", "1 1 9 1 9 9 1 9 plane 0", "DOTA"),
        ("ann/#.txt", "684,8,273,116,0,0,0,0", "not YOLO's"),
        ("images/#.json", '{"shapes": []}', "LabelMe"),
        ("truth/#.mat", "MATLAB 5.0", "end in .mat"),
    ],
)
def test_annotations_that_we_do_not_read_are_named(source, out, name, text, what):
    fill(source, {"images/#.jpg": photo, name: text})
    answers = asked(source, out, f"{what}.*does not read")
    assert text.encode() in answer(answers, "keep them").records["images/0.jpg"].values()
    assert answer(answers, "leave them out").fields == {"image"}


def test_boxes_in_one_list_are_not_taken_for_captions(source, out):
    rows = lines(*(f"{n}.jpg 4,5,20,25,0 9,9,30,30,1 1,1,9,9,0 2,2,8,8,1" for n in range(4)))
    fill(source, {"#.jpg": photo, "_annotations.txt": rows})
    assert [len(own.fields) for own in asked(source, out, "lists boxes").values()] == [2, 1]


def test_no_answer_leaves_masks_among_the_samples_unless_it_says_so(source, out):
    fill(source / "a", {"#.jpg": photo, "#.png": mask(255)})
    answers = asked(source / "a", out, "look like masks")
    assert [len(own.records) for own in answers.values()] == [4, 4, 8]
    fill(source / "b", {"#.jpg": photo, "#_mask.png": mask(1), "#_label.png": mask(2)})
    assert [len(own.records) for own in asked(source / "b", out, "several").values()] == [4, 4]


def test_images_that_the_pairs_leave_over_ask(source, out):
    fill(source, {"train/image/#.jpg": photo, "train/label/#.png": mask(1), "test/#.jpg": photo})
    assert [own.splits for own in asked(source, out, "leaves over 4 files").values()] == [
        {"train": 4},
        {"train": 4, "test": 4},
    ]


def test_a_table_that_says_more_than_the_class_folders_asks(source, out):
    rows = (f"{c}/{n}.jpg,a {c} on mat number {n}" for c in ("cat", "dog") for n in range(4))
    fill(source, CLASSES | {"captions.csv": lines("image,caption", *rows)})
    assert [own.fields for own in asked(source, out, "says more about their files").values()] == [
        {"image", "caption"},
        {"image", "label"},
    ]


def test_lists_that_split_in_several_ways_ask(source, out):
    for fold, (train, test) in enumerate((("cat", "dog"), ("dog", "cat")), 1):
        for split, name in (("train", train), ("test", test)):
            fill(
                source,
                {f"labels/{split}{fold}.txt": lines(*(f"{name}/{name}{n}.jpg" for n in range(4)))},
            )
    fill(source, {"images/cat/cat#.jpg": photo, "images/dog/dog#.jpg": photo})
    answers = asked(source, out, "split it in 2 ways")
    assert [own.records["images/cat/cat0.jpg"]["split"] for own in answers.values()] == [
        "train",
        "test",
        "train",
    ]


def test_splits_in_a_form_that_we_cannot_read_ask(source, out):
    flags = lines(*(f"{n} {n % 2}" for n in range(1, 13)))
    fill(source, {"a/bird_#.jpg": photo, "b/crow_#.jpg": photo, "train_test_split.txt": flags}, 6)
    assert answer(asked(source, out, "may hold its splits"), "train").splits == {"train": 12}


def test_sounds_beside_as_many_images_ask(source, out):
    fill(source, CLASSES | {"cat/#.wav": sound, "dog/#.wav": sound})
    answers = asked(source, out, "pair up by name")
    assert answer(answers, "keep them").fields >= {"image", "audio"}
    assert answer(answers, "only them").fields == {"audio", "label"}


def test_videos_are_not_replaced_by_their_thumbnails(source):
    fill(source, CLASSES | {"cat/#.mp4": "a video", "dog/#.mp4": "a video"})
    assert detect(source)[0] == "video"


@pytest.mark.parametrize(
    ("files", "what"),
    [
        ({"p1/IM#": bytes(128) + b"DICM", "notes.txt": "scanned in May"}, "DICOM"),
        ({"imagesTr/#.nii.gz": "", "dataset.json": "{}"}, "NIfTI"),
        ({"data.mdb": bytes(99), "lock.mdb": ""}, "LMDB"),
        ({"shard.0000#.mds": "", "index.json": "{}"}, "MDS"),
        ({"#.xyz": "1"}, 'nothing that feedrate reads.*"0.xyz"'),
    ],
)
def test_a_format_that_we_do_not_read_is_named_with_the_way_in(source, files, what):
    fill(source, files)
    with pytest.raises(FeedrateError, match=rf"{what}.*source=my_data\.py:load"):
        detect(source)


def test_a_table_of_patients_is_not_taken_for_the_scans_beside_it(source):
    fill(source, {"p#/1.dcm": "", "metadata.csv": "series,size\n1.3.6,9\n"})
    with pytest.raises(FeedrateError, match="DICOM"):
        detect(source)


def test_a_large_source_is_told_from_a_sample(source):
    jpeg, png = photo(0), mask(1)
    fill(source, {"x/img_#.jpg": jpeg, "x/mask_#.png": png}, 2500)
    assert detect(source) == ("paired", [])


IMAGES, MASKS = {"images/a#.jpg": photo}, {"masks/a#.png": mask(1)}
LABELS = lines("image,label", *(f"a{n}.jpg,{'xy'[n % 2]}" for n in range(4)))
FIRST_THREE, LAST = lines("a0.jpg", "a1.jpg", "a2.jpg"), lines("a3.jpg")
HELD_OUT = {"train": 3, "val": 1}


@pytest.mark.parametrize(
    ("files", "splits", "fields"),
    [
        ({"s#x/image.png": photo(0, "PNG"), "s#x/mask.png": mask(255)}, {"train": 4}, "mask"),
        (IMAGES | MASKS | {"my-train.txt": FIRST_THREE, "my-val.txt": LAST}, HELD_OUT, "mask"),
        (
            IMAGES | {"meta/all.csv": LABELS, "train.txt": FIRST_THREE, "val.txt": LAST},
            HELD_OUT,
            "label",
        ),
        (IMAGES | {"images/a#.txt": "a boat", "labels.csv": LABELS}, {"train": 4}, "label text"),
        (
            {"train/a#.jpg": photo, "test/b#.jpg": photo, "train/val.txt": LAST},
            HELD_OUT | {"test": 4},
            "",
        ),
        (
            {
                f"{top}T{s}/{s}#.png": own
                for s in "rs"
                for top, own in (("images", photo(0, "PNG")), ("labels", mask(1)))
            },
            {"train": 4, "test": 4},
            "mask",
        ),
        (
            {
                "part1/a0.jpg": photo,
                "part1/a1.jpg": photo,
                "part2/a2.jpg": photo,
                "part2/a3.jpg": photo,
                "all.csv": LABELS,
            },
            {"train": 4},
            "label",
        ),
        (
            IMAGES
            | {
                "all.csv": lines("fname,label,is_valid", *(f"a{n}.jpg,x,{n > 2}" for n in range(4)))
            },
            {"train": 3, "valid": 1},
            "label is_valid",
        ),
        (
            {"training_data/train/#.jpg": photo, "training_data/val/0.jpg": photo},
            {"train": 4, "val": 1},
            "",
        ),
        ({f"{name}/{name}#.jpg": photo for name in "ABC"}, {"train": 12}, "label"),
    ],
)
def test_what_the_files_and_lists_say_together_needs_no_option(source, out, files, splits, fields):
    fill(source, files)
    read = Read(source, out)
    assert (read.splits, read.fields, read.result.bad) == (splits, {"image", *fields.split()}, 0)


PATIENTS = lines(
    "path,label", *(f"p{p}/s{p}{n}.jpg,{'xy'[p % 2]}" for p in range(3) for n in range(4))
)


@pytest.mark.parametrize(
    ("files", "saw", "counts"),
    [
        ({f"p{p}/s{p}#.jpg": photo for p in range(3)} | {"a.csv": PATIENTS}, "says more", [12, 12]),
        (IMAGES | MASKS | {"labels.csv": LABELS}, "says more", [4, 4]),
        (
            IMAGES | MASKS | {"splits.json": '{"train": ["a0", "a1"], "val": ["a2"]}'},
            "its splits",
            [4],
        ),
        (
            {
                f"{s}_#{end}": own
                for s in ("train", "test")
                for end, own in ((".jpg", photo), ("_mask.png", mask(1)))
            },
            "named after splits",
            [8, 8],
        ),
        ({"id#/images/x#.jpg": photo, "id#/masks/7#a.png": mask(255)}, "look like masks", [8, 4]),
        (
            {f"a{n}.jpg": photo for n in range(30)} | {f"a{n}_mask.png": mask(1) for n in (0, 9)},
            "only 7%",
            [30],
        ),
        (IMAGES | {"devkit/cars_annos.mat": bytes(999)}, "its annotations", [4]),
        (
            {f"{p}/{c}/{p}{c}#.jpg": photo for p in (71, 72, 73) for c in "01"},
            "outer folder",
            [24, 24],
        ),
    ],
)
def test_what_would_be_lost_or_misread_asks(source, out, files, saw, counts):
    fill(source, files)
    assert [len(read.records) for read in asked(source, out, saw).values()] == counts


def test_annotations_for_only_the_last_files_of_a_large_folder_are_found(source):
    late = {f"labels/{n:05}.txt": "0 .4 .4 .4 .4" for n in range(1200, 2400)}
    fill(source, dict.fromkeys((f"images/{n:05}.jpg" for n in range(2400)), photo(0)) | late)
    assert detect(source)[0] == "paired"
