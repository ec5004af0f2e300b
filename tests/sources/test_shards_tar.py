import gzip
import io
import pickle
import tarfile
import wave

import pytest

import examples.recordio
import examples.tar
import examples.tfrecord
import feedrate
from feedrate.errors import FeedrateError
from feedrate.formats import tar as ours
from feedrate.records.fields import Field, Schema
from making import convert, encoded, jpeg, picture, public_data, records, skipped, take, write_files
from sharding import tar_bytes

PNG = encoded(picture(1), "PNG")


def read(source, out, members, **options):
    write_files(source, {"a.tar": members if isinstance(members, bytes) else tar_bytes(members)})
    table, reading, _ = take(source / "a.tar", out, **options)
    found = {name.removeprefix("a.tar/"): values for name, values in records(table).items()}
    for values in found.values():
        if values["split"] == "train":
            del values["split"]
    return found, table, reading


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_members_are_grouped_wherever_they_lie_and_whatever_their_names(source, out, format, mode):
    keys = ["v1.2/a", "long" * 20 + "/" + "é" * 30, "with space", "plain"]
    members = {f"./{key}.jpg": jpeg(n) for n, key in enumerate(keys)}
    members |= {f"{key}.cls": b"%d\n" % n for n, key in enumerate(keys)}
    members["plain.meta.json"] = b"{}"
    found, table, _ = read(source, out, tar_bytes(members, format, mode))
    expected = {key: {"image": jpeg(n), "label": n} for n, key in enumerate(keys)}
    expected["plain"]["meta.json"] = b"{}"
    assert found == expected
    assert table.staging.stat().st_size == 0 or mode == "w:gz"


def test_pickles_stay_bytes_and_keep_their_ending(source, out):
    members = {f"{n}.data.pyd": pickle.dumps({"n": n}) for n in range(103)}
    found, table, _ = read(source, out, members)
    assert {f"{key}.data.pyd": values["data.pyd"] for key, values in found.items()} == members
    with tarfile.open(convert(table, "tar", out) / "train-000000.tar") as tar:
        assert {name.partition(".")[2] for name in tar.getnames()} == {"data.pyd"}


def test_a_hundred_members_and_absent_ones(source, out):
    members = {f"{k}.f{n}.bin": b"%d" % (k * n) for k in range(3) for n in range(100)}
    del members["1.f7.bin"]
    found, _, _ = read(source, out, members | {"2.f8.bin": b""})
    assert [len(found[key]) for key in "012"] == [100, 99, 100]
    assert ("f7.bin" in found["1"], found["2"]["f8.bin"], found["2"]["f9.bin"]) == (
        False,
        b"",
        b"18",
    )


def test_the_one_picture_is_the_image_and_the_sound_is_the_audio(source, out):
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(200))
    members = {"a.JPG": jpeg(0), "a.seg.png": PNG, "b.png": PNG, "b.wav": sound.getvalue()}
    found, _, _ = read(source, out, members | {"c.jpg": b"broken", "c.txt": b"", "a.name": b"x"})
    assert found == {
        "a": {"image": jpeg(0), "seg.png": PNG, "name_": b"x"},
        "b": {"image": PNG, "audio": sound.getvalue()},
    }
    assert "not an image" in skipped(out)["a.tar/c"]


def test_links_are_followed_and_all_else_is_listed(source, out):
    members = {
        **{"a.jpg": jpeg(0), "a.cls": b"1", "b.jpg": (tarfile.LNKTYPE, "a.jpg"), "b.cls": b"2"},
        **{"d/c.jpg": (tarfile.SYMTYPE, "../b.jpg"), "dead.jpg": (tarfile.SYMTYPE, "/a.jpg")},
        **{"._a.cls": b"\0\5", "README": b"", "pipe.x": (tarfile.FIFOTYPE, "")},
    }
    found, _, _ = read(source, out, members)
    assert found == {
        "a": {"image": jpeg(0), "label": 1},
        "b": {"image": jpeg(0), "label": 2},
        "d/c": {"image": jpeg(0)},
    }
    assert {*skipped(out)} == {f"a.tar/{name}" for name in ("dead", "._a.cls", "README", "pipe.x")}


def test_joined_archives_and_repeated_names_lose_nothing(source, out):
    first = tar_bytes({"a.txt": b"1", "a.cls": b"1", "b.txt": b"x", "b.cls": b"3"})
    found, _, _ = read(
        source, out, first + tar_bytes({"a.txt": b"2", "a.cls": b"2", "b.cls": b"4"})
    )
    assert sorted(tuple(values.values()) for values in found.values()) == [
        (1, b"1"),
        (2, b"2"),
        (4, b"x"),
    ]
    assert "a later member" in skipped(out)["a.tar/b.cls"]


@pytest.mark.parametrize("name", ["{n}.jpg", "img.v{n}.2.jpg", "{n}.x{n}.JPEG"])
def test_packed_class_folders_give_labels_and_splits(source, out, name):
    places = [(split, kind) for split in ("train", "val") for kind in ("cat", "dog")] * 3
    names = {f"pets/{s}/{k}/{name.format(n=n)}": (n, s, k) for n, (s, k) in enumerate(places)}
    members = {path: jpeg(n) for path, (n, _, _) in names.items()}
    found, table, _ = read(source, out, members | {"pets/README.md": b"hello"})
    assert table.schema.classes == ("cat", "dog")
    assert found == {
        path: {"image": jpeg(n), "label": int(k == "dog")} | ({} if s == "train" else {"split": s})
        for path, (n, s, k) in names.items()
    }
    assert [*skipped(out)] == ["a.tar/pets/README.md"]


def test_several_pictures_of_one_key_stay_one_sample(source, out):
    members = {f"{k}.f{n}.jpg": jpeg(n) for k in range(3) for n in range(4)}
    assert [*map(len, read(source, out, members)[0].values())] == [4, 4, 4]


def test_labels_may_be_names_another_member_or_none(source, out):
    members = {
        f"{n}.{e}": v for n in range(3) for e, v in (("cls", b"7"), ("txt", b"zyx"[n : n + 1]))
    }
    found, table, _ = read(source, out, members, label="txt")
    assert (table.schema.classes, found["0"]) == (("x", "y", "z"), {"cls": b"7", "label": 2})
    assert read(source, out, members, label="none")[0]["0"] == {"cls": b"7", "txt": b"z"}
    assert {*read(source, out, members | {"1.cls": b"seven"})[0]} == {"0", "2"}
    with pytest.raises(FeedrateError, match=r'unknown ending "text"\. Did you mean "txt"'):
        read(source, out, members, label="text")


WHOLE = tar_bytes({f"{n}.bin": bytes([n]) * 600 for n in range(3)}, tarfile.USTAR_FORMAT)
PACKED = gzip.compress(WHOLE)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (WHOLE[:2200], 'cut short: "1.bin" at offset 1536'),
        (WHOLE[:3072], "cut short: there is no header at offset 3072"),
        (WHOLE[:1536] + b"X" + WHOLE[1537:], "offset 1536 fails its checksum"),
        (WHOLE[:1536] + bytes(512) + WHOLE[2048:], "offset 2048 fails its checksum"),
        (PACKED[:-8] + bytes(4) + PACKED[-4:], "gzip stream is damaged"),
        (PACKED[:-3], "gzip stream is cut short, at offset"),
    ],
    ids=range(6),
)
def test_damage_is_an_error_with_file_and_offset(source, out, data, message):
    with pytest.raises(FeedrateError, match=f'a.tar": .*{message}'):
        read(source, out, data)


@pytest.mark.parametrize(
    ("name", "kind"), [("a.tar", "tar"), ("a.tfrecord", "TFRecord"), ("a.rec", "RecordIO")]
)
@pytest.mark.parametrize(
    ("data", "words"),
    [(b"<html>", "an HTML page"), (b"", "an empty file"), (gzip.compress(b"hi"), "text, in gzip")],
    ids=["html", "empty", "gzip"],
)
def test_a_file_with_only_the_extension_says_what_it_is(source, out, name, kind, data, words):
    write_files(source, {name: data})
    with pytest.raises(
        FeedrateError, match=f'{name}": expected a {kind} file, but found {words}.$'
    ):
        take(source / name, out)


def test_a_folder_gives_splits_and_tells_shards_apart(source, out):
    shard = tar_bytes({"0.txt": b"x"})
    write_files(source, {"train/0.tar": shard, "train/1.tar": shard, "val-0": shard, "a.md": b""})
    assert {name: r["split"] for name, r in records(take(source, out)[0]).items()} == {
        "train/0.tar/0": "train",
        "train/1.tar/0": "train",
        "val-0/0": "val",
    }
    assert skipped(out) == {"a.md": "not a tar file"}


def test_no_two_fields_share_an_ending():
    media = ("cls", "empty", "a.txt", "png", "jpeg", "jpg", "txt.gz", "txt-2.gz")
    fields = [Field("main", "bytes", media), Field("label", "int"), Field("a", "text")]
    for name in ("png", "cls", "txt", "txt.gz", "a.txt", "a.cls", "empty", "json", "json_"):
        fields.append(Field(name, "bytes", ("cls", "empty", "gz", "json", "png", "txt", "txt.gz")))
    schema = Schema(tuple(fields))
    endings = [ending for field in fields for ending in ours.suffixes(schema, field)]
    assert len({*endings, "empty"}) == len(endings) + 1
    assert ours.suffixes(schema, schema.label) == ["cls"]


@pytest.mark.parametrize(
    ("name", "count", "fields"),
    [
        ("sample.tgz", 90, {"image", "label"}),
        ("testgz.tar", 1000, {"txt.gz"}),
        ("mpdata.tar", 100, {"mp"}),
        ("compressed.tar", 3, {"txt.gz"}),
        ("", 1193, {"image", "label", "txt.gz", "mp"}),
    ],
)
def test_webdatasets_own_shards(out, name, count, fields):
    table, _, _ = take(public_data("webdataset") / name, out)
    assert (len(table), {field.name for field in table.schema.fields}) == (count, fields)
    assert len(feedrate.open(convert(table, "tar", out))) == count


@pytest.mark.parametrize("module", [examples.tar, examples.tfrecord, examples.recordio])
def test_the_examples_have_images_labels_and_two_splits(source, out, module):
    count = module.make(source)
    table, _, _ = take(source, out)
    assert (len(table), len(table.splits), table.schema.main.name) == (count, 2, "image")
    assert {*table.column("label")} == {0, 1, 2, 3}
    assert len(take(source, out, limit=10)[0]) == 10


def test_labels_come_from_folders_or_shards_when_asked(source, out):
    members = {
        f"{c}/{n}.{e}": jpeg(n) for c in ("cat", "dog") for n in (0, 1) for e in ("jpg", "x")
    }
    assert "set label: folder" in read(source, out, members)[2].notes[-1]
    found, table, _ = read(source, out, members, label="folder")
    assert (found["dog/1"]["label"], table.schema.classes) == (1, ("cat", "dog"))

    write_files(source, {f"{name}.tar": tar_bytes({"1.JPEG": jpeg(1)}) for name in "ab"})
    assert "set label: shard" in take(source, out)[1].notes[-1]
    found = records(take(source, out, label="shard")[0])
    assert {name: record["label"] for name, record in found.items()} == {"a.tar/1": 0, "b.tar/1": 1}
