"""What published layouts give in a batch: masks and boxes on their objects, and whole speech."""

from itertools import product, starmap

import numpy as np
import pytest

import feedrate
from contents import check, delivered, subject
from feedrate.adapters import LOADERS
from layouts import YOLO_BOX, Read, fill, lines, mask, photo, sound, voc_xml
from making import convert

LAYOUTS = {
    "masks": {"images/#.jpg": photo, "masks/#.png": mask(3)},
    "palette": {"JPEGImages/#.jpg": photo, "SegmentationClass/#.png": mask(3, "P")},
    "grey as RGB": {"#.jpg": photo, "#_mask.png": mask((3, 3, 3), "RGB")},
    "table": {
        "a#.jpg": photo,
        "b#.png": mask(3),
        "all.csv": lines("image,mask", *(f"a{n}.jpg,b{n}.png" for n in range(8))),
    },
    "YOLO": {"images/#.jpg": photo, "labels/#.txt": f"0 {YOLO_BOX}"},
    "VOC": {"JPEGImages/#.jpg": photo, "Annotations/#.xml": voc_xml("cat")},
}


def stored(files, source, out, count=8):
    fill(source, files, count)
    return convert(
        Read(source / "all.csv" if "all.csv" in files else source, out).table, "tar", out
    )


def case(layout, loader):
    """A table is stored as "masks" is, and VOC as YOLO, so one loader is enough for them."""
    is_repeat = layout in ("table", "VOC") and loader != "feedrate"
    return pytest.param(layout, loader, marks=[pytest.mark.exhaustive] * is_repeat)


@pytest.mark.parametrize(("layout", "loader"), [*starmap(case, product(LAYOUTS, LOADERS))])
def test_masks_and_boxes_still_cover_their_objects(source, out, layout, loader):
    folder = stored(LAYOUTS[layout], source, out)
    subjects = [subject(folder, loader, workload) for workload in ("train", "eval")]
    outcome = check(*subjects)
    if loader == "dali" and layout in ("palette", "grey as RGB"):
        assert outcome.status == "unsupported" and "grey PNG" in outcome.reason
        return
    assert outcome.status == "ok", outcome.reason
    shared = either = 0
    for sample in (sample for one in subjects for sample in delivered(one, epochs=2)):
        white, marked = sample["image"].min(0) > 180, np.zeros((224, 224), bool)
        if "mask" in sample:
            assert {*np.unique(sample["mask"])} <= {0, 3, 255}
            marked = sample["mask"] == 3
        for left, top, right, bottom in np.rint(sample.get("boxes", ())).astype(int).reshape(-1, 4):
            marked[top:bottom, left:right] = True
        shared, either = shared + (white & marked).sum(), either + (white | marked).sum()
    assert shared / either > 0.93


def test_a_split_with_no_masks_gets_only_the_ignored_class(source, out):
    files = {"train/images/#.jpg": photo, "train/masks/#.png": mask(3), "test/images/#.jpg": photo}
    batch = next(iter(feedrate.Loader(stored(files, source, out), split="test", batch_size=4)))
    assert batch["mask"].shape == (4, 224, 224) and (batch["mask"] == 255).all()


SPEECH = {"#.wav": lambda n: sound(n, 9000 + 3000 * n), "#.txt": lambda n: f"sentence {n}"}


@pytest.mark.parametrize("loader", LOADERS)
def test_speech_comes_whole_and_padded_with_its_lengths(source, out, loader):
    folder = stored(SPEECH, source, out)
    outcome = check(
        subject(folder, loader, "train"), subject(folder, loader, "eval", sample_rate=22_050)
    )
    assert outcome.status == "ok", outcome.reason
    samples = delivered(subject(folder, loader, "train"))
    assert sorted(int(own["audio_lengths"]) for own in samples) == [*range(9000, 33_000, 3000)]
    assert {own["audio"].shape for own in samples} == {(30_000,)}


def test_speech_keeps_its_text_and_is_cut_only_when_asked(source, out):
    folder = stored(SPEECH, source, out)
    batch = next(iter(feedrate.Loader(folder, batch_size=8)))
    assert batch["text"] == [
        f"sentence {(n - 9000) // 3000}" for n in batch["audio_lengths"].tolist()
    ]
    assert next(iter(feedrate.Loader(folder, batch_size=8, seconds=1)))["audio"].shape == (
        8,
        16_000,
    )
