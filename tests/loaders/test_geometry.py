"""No batch holds a box, a mask or a pose that no longer fits its picture."""

from itertools import product

import numpy as np
import pytest

import feedrate
import generated
import making
from contents import subject, table_of
from feedrate.sources.reading import Blob, Incoming, Reading
from making import scan_records

UNMOVED = {
    "annotation": Blob(making.encoded(making.picture(0), "PNG"), "image"),
    "image/object/bbox/xmin": np.array([0.5], np.float32),
    "gtBoxes": np.zeros((2, 4), np.float32),
    "y_max": 7.0,
    "left_depth": np.ones((4, 4), np.float32),
}
KEPT = {"attention_mask": np.ones(3), "has_mask": 1, "inbox": b"text", "segment_ids": np.ones(2)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("geometry")
    records = [
        Incoming(f"r{n}", {"image": Blob(making.jpeg(n), "image")} | UNMOVED | KEPT)
        for n in range(8)
    ]
    table = scan_records(
        records, Reading(root), root / "work", root / "t", root / "skipped.csv"
    ).table
    return {name: making.convert(table, name, root) for name in ("tar", "tfrecord", "recordio")}


def keys(loader):
    return {*next(iter(loader))} - {"index"}


@pytest.mark.parametrize("workload", ["train", "eval"])
def test_they_are_left_out_of_a_cropped_batch_by_name(folders, workload):
    with pytest.warns(UserWarning, match='leave out "annotation".*train_function.*modalities'):
        loader = feedrate.Loader(folders["tar"], 4, workload)
    assert keys(loader) == {"image", *KEPT}


@pytest.mark.filterwarnings("error")
def test_they_come_as_stored_when_named_or_when_nothing_is_cropped(folders):
    named = feedrate.Loader(folders["tar"], 4, modalities="image,y_max")
    assert keys(named) == {"image", "y_max"}
    assert keys(feedrate.Loader(folders["tar"], 4, "raw")) == {"image", *UNMOVED, *KEPT}
    own = feedrate.Loader(folders["tar"], 4, lambda sample: {"n": sample["gtBoxes"]}, threads=0)
    assert "n" in keys(own)


def test_every_exported_loader_leaves_them_out(folders, tmp_path):
    for folder, loader in product(folders.values(), ["feedrate", "torch", "dali"]):
        cell = subject(folder, loader, "train", 4)
        [[batches]] = generated.run(cell, tmp_path / "loader.py", generated.epochs, None, 1, 1)
        assert keys(batches) == {"image", *KEPT}


def test_a_pose_comes_only_beside_frames_that_are_not_flipped(out):
    folder = making.convert(table_of("clips", out), "tar", out)
    with pytest.warns(UserWarning, match="pose_lcam_front"):
        flipped = keys(feedrate.Loader(folder, 2, "train"))
    assert keys(feedrate.Loader(folder, 2, "eval")) - flipped == {"pose_lcam_front"}
