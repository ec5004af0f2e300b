"""A dataset of several segments reads as one, and its records and classes keep their numbers."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

import feedrate
from feedrate import cli
from feedrate.dataset.convert import Conversion
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.verify import verify
from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError
from feedrate.formats.variants import DEFAULTS, Options
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from making import (
    FORMATS,
    MAGIC,
    class_folders,
    convert,
    jpeg,
    records,
    scan,
    skipped,
    spool,
    take,
    write_files,
)

FIELDS = (Field("image", "bytes"), Field("label", "int"), Field("note", "text"))
CLASSES = ("a", "b", "c")


def incoming(number, split):
    image = np.random.default_rng(number).bytes(40 * (number % 30)) + MAGIC * (number % 4 == 0)
    note = {"note": f"n{number}"} if number < 100 or number % 2 else {}
    return Incoming(f"r{number}", {"image": image, "label": number % 2} | note, split)


FIRST = [incoming(n, "train" if n < 12 else "val") for n in range(15)]
SECOND = [incoming(n, "train" if n < 109 else "test") for n in range(100, 111)]
THIRD = [incoming(n, "train" if n < 205 else "val") for n in range(200, 207)]


def table_in(out, given, classes=CLASSES, fields=FIELDS, content=""):
    return spool(given, Schema(fields, classes, content), out / "staging", out / "samples.parquet")


def append(folder, table, work, options=DEFAULTS, format=None):
    """Converts the table into a subfolder, and lists that in the folder's dataset.json."""
    old = Manifest.load(folder)
    place = folder / f"segment-{len(old.segments)}"
    conversion = Conversion.prepare(
        table, format or old.format, place, work / "work", 2000, options
    )
    conversion.write_part()
    conversion.write_indices()
    conversion.finish()
    joined = Manifest.of(folder, [*old.segments, Manifest.load(place)])
    write_json(folder / "dataset.json", joined.to_json())


def grown(out, format, options=DEFAULTS, storage=None):
    """The folder, and its training records before it grew."""
    first = table_in(out / "0", FIRST, CLASSES[:2])
    folder = convert(first, format, out, 2000, options=options, storage=storage)
    before = [*feedrate.open(folder)]
    for name, given in (("1", SECOND), ("2", THIRD)):
        append(folder, table_in(out / name, given), out / name, options)
    return folder, before


def assert_reads_all(folder, before):
    for split in ("train", "val", "test"):
        dataset = pickle.loads(pickle.dumps(feedrate.open(folder, split)))
        found = [*dataset]
        wanted = [{"name": r.name} | r.values for r in FIRST + SECOND + THIRD if r.split == split]
        assert sorted(found, key=lambda record: int(record["name"][1:])) == wanted
        assert dataset.classes == [*CLASSES]
    stored = [*feedrate.open(folder)]
    assert stored[: len(before)] == before
    for how in ({}, {"shuffle_buffer": 6}, {"shuffle": False}):
        delivered = [
            (int(index), bytes(image), int(label), note)
            for batch in feedrate.Loader(folder, 5, "raw", **how)
            for index, image, label, note in zip(
                *(batch[k] for k in ("index", "image", "label", "note")), strict=True
            )
        ]
        assert sorted(delivered) == [
            (n, r["image"], r["label"], r.get("note")) for n, r in enumerate(stored)
        ]
    assert cli.main(["verify", str(folder)]) == 0


@pytest.mark.parametrize(
    ("format", "options"),
    [
        *((format, DEFAULTS) for format in FORMATS),
        ("tar", Options("gzip")),
        ("zarr", Options("zstd", 900, "sharded")),
        ("tiledb", Options("lz4", 900)),
    ],
)
def test_segments_read_as_one_dataset_wherever_it_is_moved(out, tmp_path, format, options):
    folder, before = grown(out, format, options)
    assert_reads_all(shutil.move(folder, tmp_path / "else where"), before)


@pytest.mark.parametrize("options", [DEFAULTS, Options("gzip")])
def test_segments_read_as_one_dataset_on_s3(out, prefix, options):
    assert_reads_all(*grown(out, "tar", options, prefix))


def test_one_segment_is_written_as_version_1(out):
    folder = convert(table_in(out, FIRST), "tar", out, 2000)
    (segment,) = Manifest.load(folder).segments
    saved = read_json(folder / "dataset.json")
    assert (
        Manifest.of(folder, [segment]).to_json()["seal"] == saved["seal"] and saved["version"] == 1
    )


def test_files_in_place_join_from_two_sources_and_a_segment_may_lack_checksums(out, tmp_path):
    old = class_folders(tmp_path / "old", 4, classes=2)
    new = write_files(tmp_path / "new", {f"class{n}/x.jpg": jpeg(9 + n) for n in range(3)})
    folder = convert(scan(tmp_path / "old", out)[0], "files", out)
    first = Manifest.load(folder)
    files = tuple(file for file in first.files if "checksums-" not in file.name)
    write_json(folder / "dataset.json", replace(first, files=files).to_json())
    append(folder, scan(tmp_path / "new", out / "1")[0], out / "1")
    dataset = feedrate.open(folder)
    assert {r["name"]: r["image"] for r in dataset} == old | new
    assert [dataset.classes[r["label"]] for r in dataset] == [r["name"][:6] for r in dataset]
    (batch,) = feedrate.Loader(folder, 7, "raw", shuffle=False, verify=True)
    assert [*map(bytes, batch["image"])] == [record["image"] for record in dataset]


def test_a_window_never_joins_the_videos_of_two_segments(out):
    def video(name):
        frames = [Incoming(f"{name}{n}", {"rgb": jpeg(n)}, group=name) for n in range(3)]
        return table_in(out / name, frames, (), (Field("rgb", "bytes"),), "clips")

    folder = convert(video("a"), "tar", out)
    append(folder, video("b"), out / "b")
    assert sum(len(batch["index"]) for batch in feedrate.Loader(folder, 8, "raw", seq_len=2)) == 4


def test_damage_in_a_later_segment_is_named(out):
    folder, before = grown(out, "tar")
    victim = folder / "segment-2/train-000000.tar"
    victim.write_bytes(victim.read_bytes()[:100])
    (problem,) = verify(Manifest.load(folder))
    assert str(victim) in problem
    dataset = feedrate.open(folder)
    assert dataset[0] == before[0]
    with pytest.raises(FeedrateError, match=r'cannot read "r20\d".*segment-2/train-000000\.tar'):
        list(dataset)


def test_a_segment_that_is_converted_anew_is_noticed(out):
    folder, _ = grown(out, "tar")
    loader = feedrate.Loader(folder, 5, "raw")
    Conversion.prepare(table_in(out / "3", FIRST), "tar", folder / "segment-1", out / "3/work")
    with pytest.raises(FeedrateError, match="converted anew"):
        list(loader)


def test_a_state_from_before_a_new_segment_is_refused(out):
    folder = convert(table_in(out, FIRST), "tar", out)
    state = feedrate.Loader(folder, 5, "raw").state_dict()
    append(folder, table_in(out / "1", SECOND), out / "1")
    with pytest.raises(ValueError, match="another dataset"):
        feedrate.Loader(folder, 5, "raw").load_state_dict(state)


def test_segments_are_a_source_like_any_dataset(out):
    folder, _ = grown(out, "recordio")
    (folder / "segment-1/notes.txt").write_text("mine")
    table = take(folder, out / "again")[0]
    assert records(table) == {r.name: {"split": r.split} | r.values for r in FIRST + SECOND + THIRD}
    assert skipped(out / "again") == {"segment-1/notes.txt": "not a part of the recordio dataset"}


@pytest.mark.parametrize(
    ("schema", "conversion", "message"),
    [
        ({"classes": ("b", "a")}, {}, 'the class "b" the label 0'),
        ({"classes": ("", "", "", "a")}, {}, 'the class "a" the label 3'),
        ({"fields": (*FIELDS, Field("more", "int"))}, {}, "different fields"),
        ({}, {"format": "tfrecord"}, "differ in format"),
        ({}, {"options": Options("gzip")}, "or compression"),
    ],
)
def test_segments_that_do_not_fit_are_refused(out, schema, conversion, message):
    folder = convert(table_in(out, FIRST), "tar", out)
    with pytest.raises(FeedrateError, match=message):
        append(folder, table_in(out / "1", SECOND, **schema), out / "1", **conversion)
    assert len(feedrate.open(folder)) == 12


def test_a_segment_lies_in_the_folder_and_is_listed_once(out):
    segment = Manifest.load(folder := convert(table_in(out, FIRST), "tar", out))
    with pytest.raises(FeedrateError, match="two are in one folder"):
        Manifest.of(folder, [segment, segment])
    with pytest.raises(FeedrateError, match="is no subfolder"):
        Manifest.of(out, [segment])
