import gzip
import io
import json
import tarfile

import numpy as np
import pytest

from feedrate import config
from feedrate.errors import FeedrateError
from feedrate.sources.detection import detect
from feedrate.sources.registry import check_options
from making import jpeg, public_data, records, take, write_files


def tar(count=3):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for number in range(count):
            member = tarfile.TarInfo(f"{number}.jpg")
            member.size = len(data := jpeg(number))
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def npy():
    file = io.BytesIO()
    np.save(file, np.zeros((4, 2)))
    return file.getvalue()


IMAGES = {f"{name}/{n}.jpg": jpeg(n) for name in "ab" for n in range(2)}
COCO = json.dumps({"images": [], "annotations": [], "categories": []})
BOXES = json.dumps(
    {"images": [{"file_name": "a/0.jpg"}], "annotations": [{"bbox": [], "category_id": 1}]}
)
WAV = b"RIFF\0\0\0\0WAVE"


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        (IMAGES | {"labels.csv": b"a,b", "original.tar": tar(), "mean.npy": npy()}, "folder"),
        (IMAGES | {name.replace("jpg", "npy"): npy() for name in IMAGES}, "paired"),
        (IMAGES | {name.replace("jpg", "json"): b'{"url": "u"}' for name in IMAGES}, "paired"),
        ({"no ending": jpeg(0)}, "folder"),
        ({}, "folder"),
        (IMAGES | {"annotations/x.json": BOXES.encode("utf-16")}, "coco"),
        (IMAGES | {"annotations/instances_val.json": f"{COCO}\n".encode()}, "coco"),
        (IMAGES | {"annotations/train.json": COCO.encode()}, "folder"),
        (IMAGES | {"debug.json": BOXES.encode()}, "folder"),
        (IMAGES | {"embeddings.zarr/.zgroup": b"{}"}, "folder"),
        ({"a.tar": tar(), "preview.jpg": jpeg(0), "README.txt": b""}, "tar"),
        ({"train-00000-of-00002": gzip.compress(tar())}, "tar"),
        ({"x/1.WAV": WAV, "x/2.flac": b"", "meta.csv": b"a"}, "audio"),
        ({"deep/a.zarr/.zgroup": b"{}", "deep/a.zarr/0.jpg": b""}, "arrays"),
        ({"train.csv": b"a", "val.csv": b"a"}, "table"),
        ({"env/Easy/P001/image_left/000000_left.png": b""}, "clips"),
    ],
)
def test_a_folder_is_told_by_what_it_holds(source, files, kind):
    write_files(source, files)
    assert detect(source)[0] == kind


def test_a_folder_that_may_be_two_things_names_them_and_the_key(source, out):
    write_files(source, {"a.tar": tar(), "b.npy": npy()})
    with pytest.raises(
        FeedrateError, match=r'(?s)tar shards \("a.tar"\) or arrays \("b.npy"\).*kind:'
    ):
        detect(source)
    assert len(take(source, out, kind="tar")[0]) == 3
    assert len(take(source, out, files="*.npy")[0]) == 4


def test_audio_with_covers_is_not_taken_for_images_unasked(source):
    write_files(source, IMAGES | {"a/jingle.wav": WAV})
    assert 'not as a folder of audio ("a/jingle.wav")' in detect(source)[1][0]
    write_files(source, {f"a/song{n}0.wav": WAV for n in range(1, 4)})
    with pytest.raises(FeedrateError, match=r"images \(.*\) or a folder of audio"):
        detect(source)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jar", b"PK\3\4" + bytes(40), "is a zip file, which is no kind of source"),
        ("a.pkl", b"\x80\x04}.", "does not read pickles"),
        ("a.jpg", jpeg(0), "is one sample. Give its folder"),
    ],
)
def test_a_file_of_no_kind_is_named_for_what_it_is(source, name, data, message):
    write_files(source, {name: data})
    with pytest.raises(FeedrateError, match=message):
        detect(source / name)


@pytest.mark.parametrize("pattern", ["s-{0..1}.tar", "s-*.tar"])
def test_a_pattern_names_some_shards(source, out, pattern):
    write_files(source, {"s-0.tar": tar(2), "s-1.tar": tar(3), "other.tar": tar(4)})
    given = config.parse({"source": f"{source}/{pattern}"}).source
    assert len(records(take(given.path, out, **given.options)[0])) == 5


def test_a_shard_that_a_range_names_must_be_there(source, out):
    write_files(source, {"s-0.tar": tar(2), "s-2.tar": tar(3)})
    with pytest.raises(FeedrateError, match=r'names "s-1\.tar", but there is none'):
        take(source, out, files="s-{0..2}.tar")


def test_an_option_of_another_kind_is_refused():
    with pytest.raises(FeedrateError, match="tar shards, which takes no option num_seq"):
        check_options("tar", {"num_seq": 4})


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("awkward-images", "folder"),
        ("photos", "folder"),
        ("photos/image_list.txt", "table"),
        ("coco", "coco"),
        ("mnist-idx", "arrays"),
        ("zarr-v2", "arrays"),
        ("spoken-digits", "audio"),
        ("tartanair-v2", "clips"),
        ("webdataset", "tar"),
        ("tfrecord-detection", "tfrecord"),
    ],
)
def test_public_data_is_recognised(name, kind):
    folder, _, file = name.partition("/")
    assert detect(public_data(folder) / file) == (kind, [])
