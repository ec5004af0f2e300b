"""Every loader delivers every content from every format, and the check sees what is wrong."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import feedrate
from contents import check, delivered, subject
from feedrate.loaders import LOADERS

CONTENTS = ["mixed", "arrays", "sparse", "audio", "coco", "clips"]


def assert_passes(*subjects):
    outcome = check(*subjects)
    assert outcome.status == "ok", outcome.reason
    return outcome.value


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("content", CONTENTS)
def test_every_pair_passes_the_delivery_check(stored, content, format, loader):
    # `raw` last, since it opens TileDB in the process that `train` would fork from.
    assert_passes(*(subject(stored(content, format), loader, w) for w in ("train", "raw")))


@pytest.mark.parametrize("loader", LOADERS)
def test_a_memory_map_is_read_by_every_loader(stored, loader):
    assert_passes(*(subject(stored("arrays", "memmap"), loader, w) for w in ("train", "raw")))


@pytest.mark.parametrize("loader", LOADERS)
def test_eval_and_the_other_views_pass_too(stored, loader):
    assert_passes(
        *(
            subject(stored(content, "tar"), loader, "eval")
            for content in ("audio", "coco", "clips")
        ),
        subject(stored("clips_json", "tar"), loader, "train", jitter="frame", num_seq=2),
        subject(stored("clips", "tar"), loader, "train", modalities=["depth"], seq_len=3),
        subject(stored("audio", "tar"), loader, "train", sample_rate=22_050, seconds=0.3),
    )


@pytest.mark.parametrize("loader", ["torch", "feedrate"])
def test_a_window_can_be_asked_for_alone(stored, format, loader):
    assert_passes(subject(stored("clips", format), loader, "raw", 3, access="slice:2:3"))


@pytest.mark.parametrize(
    ("content", "fault", "reason"),
    [
        ("coco", "boxes stay", "did not move with its crop and flip"),
        ("clips", "flow keeps its sign", "flow_lcam_front of"),
        ("clips", "depth loses bits", "depth_lcam_front of"),
        ("audio", "late sound", "the sound of"),
        ("arrays", "arrays swap", "is not what is stored"),
        ("clips", "drop", "did not come"),
    ],
)
def test_a_planted_fault_is_caught(stored, content, fault, reason):
    planted = subject(stored(content, "tar"), "planted", "train")
    outcome = check(replace(planted, settings={"fault": fault}))
    assert outcome.status == "wrong" and reason in outcome.reason, outcome.reason


def test_a_batch_has_every_field_of_its_records(stored):
    dataset = feedrate.open(stored("mixed", "zarr"))
    for batch in feedrate.Loader(stored("mixed", "zarr"), batch_size=16):
        assert (batch["cube"].dtype, batch["weight"].dtype) == (torch.float16, torch.float64)
        for position, index in enumerate(batch["index"].tolist()):
            record = dataset[index]
            for name in ("caption", "weight", "json"):
                assert batch[name][position] == record.get(name)
            for name in ("tags", "cube"):
                assert np.array_equal(batch[name][position], record[name])


FUNCTION = """
import numpy as np

def describe(sample):
    number = int(sample["caption"].split()[1])
    assert sample["name"] == f"r{number}" and sample["image"][:2] == b"\\xff\\xd8"
    return {"number": number, "tags": sample["tags"], "label": np.float32(0.5)}
"""


@pytest.mark.parametrize("loader", ["torch", "feedrate"])
def test_the_users_function_is_the_train_workload(stored, format, loader, tmp_path):
    (tmp_path / "mine.py").write_text(FUNCTION)
    one = subject(stored("mixed", format), loader, "train", function=f"{tmp_path}/mine.py:describe")
    assert_passes(one)
    if format == "tar":
        samples = delivered(one)
        assert sorted(int(sample["number"]) for sample in samples) == [*range(45)]
        assert all(len(s["tags"]) == s["number"] % 3 and s["label"] == 0.5 for s in samples)


def test_dali_says_that_it_cannot_run_a_function(stored):
    outcome = check(subject(stored("mixed", "tar"), "dali", "train", function="mine:describe"))
    assert outcome.status == "unsupported" and "Python function" in outcome.reason


def test_an_error_in_the_users_function_names_the_sample(stored):
    with pytest.raises(feedrate.FeedrateError, match=r"failed on \"r\d+\": KeyError: 'depth'"):
        next(iter(feedrate.Loader(stored("mixed", "tar"), workload=lambda s: s["depth"])))


@pytest.mark.parametrize("shuffle_buffer", [0, 5])
def test_windows_are_dealt_once_over_ranks_and_stay_in_their_video(stored, shuffle_buffer):
    folder, found = stored("clips", "tfrecord"), []
    records = [*feedrate.open(folder)]
    videos = [record["name"].rpartition("/")[0] for record in records]
    for rank in range(3):
        how = {"rank": rank, "world_size": 3, "shuffle_buffer": shuffle_buffer}
        for batch in feedrate.Loader(folder, 4, "raw", num_seq=2, seq_len=2, **how):
            for first, frames in zip(
                batch["index"].tolist(), batch["flow_lcam_front"], strict=True
            ):
                assert [*map(bytes, frames)] == [r["flow_lcam_front"] for r in records[first:][:4]]
                found.append(first)
    complete = ["flow_lcam_front" in record for record in records]
    firsts = range(len(records) - 3)
    expected = [n for n in firsts if all(complete[n : n + 4]) and videos[n] == videos[n + 3]]
    assert sorted(found) == expected != []


def test_a_window_longer_than_every_video_is_refused(stored):
    with pytest.raises(feedrate.FeedrateError, match="no video has 500 frames"):
        feedrate.Loader(stored("clips", "tar"), seq_len=500)
    with pytest.raises(feedrate.FeedrateError, match='unknown modality "deph"'):
        feedrate.Loader(stored("clips", "tar"), modalities="image,deph")
