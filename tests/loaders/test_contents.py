"""Every loader delivers every content from every format, and the check sees what is wrong."""

import gzip
from dataclasses import replace

import numpy as np
import pytest
import torch

import feedrate
import sharding
from contents import check, delivered, subject, table_of
from feedrate.adapters import LOADERS
from feedrate.sources.detection import detect
from making import FORMATS, convert, jpeg
from pairwise import pairwise

CONTENTS = ["mixed", "arrays", "sparse", "audio", "coco", "clips"]


def assert_passes(*subjects):
    outcome = check(*subjects)
    assert outcome.status == "ok", outcome.reason
    return outcome.value


@pytest.mark.parametrize(("format", "content", "loader"), pairwise(FORMATS, CONTENTS, LOADERS))
def test_every_pair_passes_the_delivery_check(stored, content, format, loader):
    # `raw` last, since it opens TileDB in the process that `train` would fork from.
    assert_passes(*(subject(stored(content, format), loader, w) for w in ("train", "raw")))


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("format", ["tar", "zarr"])
def test_a_sample_with_nothing_to_decode_has_none_in_its_place(stored, format, loader):
    assert_passes(
        *(subject(stored(c, format), loader, "train") for c in ("few images", "few sounds"))
    )
    for sample in delivered(subject(stored("few images", format), loader, "train")):
        assert sample["image"].shape == ((3, 224, 224) if int(sample["id"]) % 9 > 5 else ())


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
        subject(stored("coco", "tar"), loader, "train", size=75),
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
        ("audio", "sound is NaN", "the sound of"),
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


def _tfrecords(**more):
    features = ({"image": jpeg(n), "label": n % 4, "xs": [0.5] * n} | more for n in range(30))
    return sharding.tfrecord_bytes(features)


def _members():
    return {
        f"d.1/{n}.{e}": data for n in range(30) for e, data in (("jpg", jpeg(n)), ("cls", b"3\n"))
    }


SHARDS = {
    "tar": lambda: sharding.tar_bytes(_members() | {"d.1/29.json": b"{}"}),
    "scattered.tar": lambda: sharding.tar_bytes(sorted(_members().items(), key=lambda m: m[0][-1])),
    "gzip.tar": lambda: sharding.tar_bytes(_members(), mode="w:gz"),
    "tfrecord": _tfrecords,
    "texts.tfrecord": lambda: _tfrecords(words=[b"a", b"b"]),
    "gzip.tfrecord": lambda: gzip.compress(_tfrecords()),
    "rec": lambda: sharding.rec_bytes((n, jpeg(n)) for n in range(30)),
    "vectors.rec": lambda: sharding.rec_bytes(([n, 0.5], jpeg(n)) for n in range(30)),
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("name", SHARDS)
def test_the_users_shards_are_read_as_they_stand(source, out, name, loader):
    (source / f"a.{name}").write_bytes(SHARDS[name]())
    folder = sharding.standing(detect(source)[0], source, out)
    outcome = check(*(subject(folder, loader, workload) for workload in ("train", "raw")))
    beyond = loader != "torch" if "gzip" in name else (name, loader) == ("scattered.tar", "torch")
    assert outcome.status == ("unsupported" if beyond else "ok"), outcome.reason
    if outcome.status == "ok":
        assert ("fed from Python" in outcome.value[0]["note"]) == (
            (name, loader) == ("texts.tfrecord", "dali")
        )


@pytest.mark.parametrize("content", ["clips", "coco"])
def test_other_contents_are_delivered_from_s3(tmp_path, prefix, content):
    table = table_of(content, tmp_path)
    for format, loader in (("tfrecord", "dali"), ("zarr", "torch"), ("tar", "feedrate")):
        folder = convert(table, format, tmp_path, storage=prefix)
        assert_passes(subject(folder, loader, "train"))
