"""What every format in the registry promises."""

import json
import pickle
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedrate
from feedrate import cli, formats
from feedrate.dataset.convert import Conversion
from feedrate.dataset.manifest import Manifest
from feedrate.errors import FeedrateError, Unsupported
from feedrate.records.blocks import RecordBlock
from feedrate.records.fields import Field, Schema
from feedrate.records.filenames import CLAIM
from feedrate.sources.reading import Incoming
from making import (
    class_folders,
    contents,
    convert,
    jpeg,
    scan,
    snapshot,
    spool,
    table_of,
    write_files,
)
from running import stamps
from schemas import comparable, datasets


@pytest.mark.slow
@settings(max_examples=30)
@given(dataset=datasets(), shard_size=st.sampled_from([1, 700, None]))
def test_any_records_come_back_exactly(format, dataset, shard_size):
    schema, records = dataset
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        table = spool(records, schema, out / "staging", out / "samples.parquet")
        try:
            folder = convert(table, format, out, shard_size)
        except Unsupported as refusal:
            assert format == "recordio" and "float32" in str(refusal)
            return
        for split in table.splits:
            found = {
                record.pop("name"): {key: comparable(value) for key, value in record.items()}
                for record in feedrate.open(folder, split.name)
            }
            assert found == {
                record.name: {key: comparable(value) for key, value in record.values.items()}
                for record in records
                if record.split == split.name
            }


def test_groups_keep_their_order_and_shards_end_between_them(out, format):
    records = [
        Incoming(f"{video}/{frame}", {"image": bytes(100)}, group=video)
        for frame in range(4)
        for video in "abcdef"
    ]
    table = spool(records, Schema((Field("image", "bytes"),)), out, out / "samples.parquet")
    dataset = feedrate.open(convert(table, format, out, shard_size=1000))
    names = [record["name"] for record in dataset]
    videos = [name[0] for name in names[::4]]
    assert names == [f"{video}/{frame}" for video in videos for frame in range(4)]
    assert videos != sorted(videos)
    assert [len(shard) for shard in dataset.shards] == [8, 8, 8]


def test_shards_are_filled_and_none_is_empty(hundred_and_three, format):
    folders, expected = hundred_and_three
    manifest = json.loads((folders[format] / "dataset.json").read_text())
    assert (manifest["version"], manifest["format"], manifest["records"]) == (1, format, 103)
    assert [shard["records"] for shard in manifest["shards"]] == [10] * 10 + [3]
    assert contents(folders[format]) == expected


@pytest.mark.parametrize(("count", "shards"), [(1, 1), (47, 2), (512, 8)])
def test_auto_makes_a_power_of_two_of_shards(out, count, shards):
    sizes = np.random.default_rng(count).integers(1, 3000, count)
    table = table_of(out, [bytes(size) for size in sizes])
    assert len(feedrate.open(convert(table, "tar", out)).shards) == shards


@pytest.mark.slow
def test_a_payload_larger_than_a_chunk_or_a_fragment_is_whole(out, format):
    random = np.random.default_rng(0)
    payloads = [random.bytes(size) for size in [900_000] + [50] * 300 + [70_000, 0, 300_000]]
    folder = convert(table_of(out, payloads), format, out, shard_size=10**7)
    assert contents(folder) == {f"r{n}": (data, None) for n, data in enumerate(payloads)}


def test_one_huge_record_does_not_inflate_every_zarr_chunk(out):
    table = table_of(out, [bytes(200_000)] + [bytes(10_000)] * 40)
    folder = convert(table, "zarr", out, shard_size=25_000)
    assert sum(map(len, snapshot(folder).values())) < 1.2 * table.bytes


@pytest.mark.slow
def test_a_table_of_several_row_groups_is_whole(out):
    payloads = [b"%d" % n for n in range(20_000)]
    table = table_of(out, payloads, labels=list(range(20_000)))
    for format in ("tar", "zarr", "tiledb"):
        dataset = feedrate.open(convert(table, format, out, shard_size=150_000))
        for index in (0, 8191, 8192, 16_384, -1):
            record = dataset[index]
            assert record["image"] == b"%d" % record["label"] == record["name"][1:].encode()


@pytest.mark.parametrize("label", [16_777_217, -1, 2**63 - 1, -(2**63) + 1])
def test_a_label_is_exact_or_refused_by_name(out, format, label):
    table = table_of(out, [b"x", b"y"], labels=[3, label])
    if format == "recordio" and label != -1:
        with pytest.raises(Unsupported, match=f'float32.*{label} of "r1"'):
            convert(table, format, out)
    else:
        assert contents(convert(table, format, out)) == {"r0": (b"x", 3), "r1": (b"y", label)}


def test_the_same_source_and_seed_give_the_same_bytes(source, tmp_path, format):
    class_folders(source, 30)
    one, other = (
        convert(scan(source, tmp_path / name)[0], format, tmp_path / name, 5000, parts)
        for name, parts in (("one", 1), ("other", 3))
    )
    if format == "tiledb":  # its file names are random
        assert list(feedrate.open(one)) == list(feedrate.open(other))
    else:
        assert snapshot(one) == snapshot(other)


def test_a_moved_folder_opens_loads_and_verifies(source, out, tmp_path, format):
    files = class_folders(source, 9)
    moved = shutil.move(convert(scan(source, out)[0], format, out), tmp_path / "else where")
    shutil.rmtree(out)
    if format != "files":
        shutil.rmtree(source)
    assert {name: data for name, (data, _) in contents(moved).items()} == files
    assert sum(len(batch["index"]) for batch in feedrate.Loader(moved, 4)) == 9
    assert cli.main(["verify", str(moved)]) == 0


def test_a_dataset_is_a_sequence_that_survives_pickling(hundred_and_three, format):
    dataset = feedrate.open(hundred_and_three[0][format])
    assert dataset.classes == [f"class{n}" for n in range(10)]
    assert dataset[-1] == dataset[np.int64(102)] == pickle.loads(pickle.dumps(dataset))[102]
    assert {key: type(value) for key, value in dataset[0].items()} == {
        "name": str,
        "image": bytes,
        "label": int,
    }
    with pytest.raises(IndexError):
        dataset[103]


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize("damage", [flip, cut, Path.unlink])
def test_verify_names_any_damaged_file(out, format, damage, capsys):
    folder = convert(table_of(out, [jpeg(n) for n in range(4)], [0, 1, 2, 3]), format, out, 2500)
    for name, data in snapshot(folder).items():
        if name == CLAIM or (not data and damage is not Path.unlink):
            continue
        if (name, damage) == ("dataset.json", cut):  # only its last newline
            continue
        damage(folder / name)
        assert cli.main(["verify", str(folder)]) == 1, name
        assert name in capsys.readouterr().err
        (folder / name).write_bytes(data)
    assert cli.main(["verify", str(folder)]) == 0


@pytest.mark.parametrize("format", ["tar", "tfrecord", "recordio"])
def test_verify_names_two_swapped_indices(hundred_and_three, tmp_path, format, capsys):
    folder = shutil.copytree(hundred_and_three[0][format], tmp_path / "copy")
    one, other = folder / "train-000000.idx", folder / "train-000010.idx"
    first, second = one.read_bytes(), other.read_bytes()
    one.write_bytes(second)
    other.write_bytes(first)
    assert cli.main(["verify", str(folder)]) == 1
    errors = capsys.readouterr().err
    assert one.name in errors and other.name in errors


@pytest.mark.parametrize("fault", ["payload", "label", "span"])
@pytest.mark.parametrize("format", ["tar", "tfrecord", "recordio", "tiledb"])
def test_a_faulty_writer_is_caught_though_its_checksums_agree(out, format, fault, monkeypatch):
    table, spec = table_of(out, [b"aaaa", b"bbbb"], [1, 2]), formats.spec_of(format)
    read, write = RecordBlock.read, spec.write_shard

    def misread(block, rows, places):
        read(block, rows, places)
        target, starts = places["image"]
        target[starts] = ord("c")

    if fault == "payload":
        monkeypatch.setattr(RecordBlock, "read", misread)
    elif fault == "label":
        monkeypatch.setattr(RecordBlock, "values", lambda *_: [7, 7])

    def write_shard(plan, shard):
        written = write(plan, shard)
        if fault == "span":
            written.spans["image"] = [np.vstack(written.spans["image"])[::-1]]
        return written

    faulty = replace(spec, write_shard=write_shard)
    monkeypatch.setattr(f"feedrate.formats.{format}.SPEC", faulty)
    with pytest.raises(FeedrateError, match=r'"r[01]".*left unfinished'):
        convert(table, format, out)
    assert not (out / "data" / format / "dataset.json").exists()


@pytest.mark.parametrize("change", ["edit", "grow", "vanish"])
def test_a_file_that_changes_after_the_scan_is_named(source, out, format, change):
    class_folders(source, 6)
    table, _ = scan(source, out)
    victim = source / "class1/0003.jpg"
    if change == "edit":
        flip(victim)
    elif change == "grow":
        victim.write_bytes(victim.read_bytes() + b"\0")
    else:
        victim.unlink()
    with pytest.raises(FeedrateError, match=r"class1/0003\.jpg"):
        convert(table, format, out)
    with pytest.raises(FeedrateError, match="unfinished"):
        feedrate.open(out / "data" / format)


def test_finished_shards_are_kept_and_damaged_ones_written_again(out, format):
    table = table_of(out, [jpeg(n) for n in range(12)])
    folder = out / "data" / format
    Conversion.prepare(table, format, folder, out / "work" / format, 3000).write_part(0, 2)
    half = {path: stamp for path, stamp in stamps(folder).items() if path.name != "claim.json"}
    convert(table, format, out, 3000)
    assert half and half.items() <= stamps(folder).items()

    whole, victim = contents(folder), max(half, key=lambda path: path.stat().st_size)
    flip(victim)
    assert contents(convert(table, format, out, 3000)) == whole
    assert sum(stamps(folder).get(path) == stamp for path, stamp in half.items()) > 0


def test_new_data_replaces_only_our_own_files(out, tmp_path, format):
    folder = convert(table_of(out, [jpeg(n) for n in range(12)]), format, out, 1000)
    folders = [folder, *(path for path in folder.rglob("*") if path.is_dir())]
    theirs = [
        path / "000000001.txt" for path in folders if "__" not in str(path.relative_to(folder))
    ]
    for path in [*theirs, folder / "train-000099.tar"]:
        path.write_text("mine")
    table = table_of(out, [b"new"])
    assert contents(convert(table, format, out)) == {"r0": (b"new", None)}
    left = [name for name, data in snapshot(folder).items() if data != b"mine"]
    assert len(snapshot(folder)) - len(left) == len(theirs) + 1
    assert len(left) == len(snapshot(convert(table, format, tmp_path / "fresh")))


def test_a_users_array_inside_our_zarr_group_outlives_a_new_conversion(out):
    import zarr

    path = convert(table_of(out, [b"old"]), "zarr", out) / "train/embedding"
    zarr.create_array(path, data=np.arange(4))
    convert(table_of(out, [b"new"]), "zarr", out)
    assert zarr.open_array(path)[:].tolist() == [0, 1, 2, 3]


def test_a_folder_or_file_that_is_not_ours_is_never_written_over(out, format):
    write_files(out / "data" / format, {"dataset.json": b"mine"})
    with pytest.raises(FeedrateError, match="feedrate did not make it"):
        convert(table_of(out, [b"x"]), format, out)
    assert snapshot(out / "data" / format) == {"dataset.json": b"mine"}


def test_a_users_file_with_the_name_of_a_new_shard_is_left_alone(out):
    folder = convert(table_of(out, [b"x"]), "tar", out)
    (folder / "train-000001.tar").write_text("mine")
    with pytest.raises(FeedrateError, match=r"train-000001\.tar.* is in the way"):
        convert(table_of(out, [b"x", b"y"]), "tar", out, shard_size=1)
    assert (folder / "train-000001.tar").read_text() == "mine"
    assert contents(folder) == {"r0": (b"x", None)}


def test_a_newer_version_and_a_wrong_folder_get_a_clear_error(out):
    folder = convert(table_of(out, [b"x"]), "tar", out)
    with pytest.raises(FeedrateError, match=r"Did you mean .*data/tar"):
        feedrate.open(out)
    (folder / "dataset.json").write_text('{"version": 3}')
    with pytest.raises(FeedrateError, match="Upgrade feedrate"):
        Manifest.load(folder)


def test_a_damaged_claim_is_not_taken_for_a_missing_one(out):
    folder = convert(table_of(out, [b"x"]), "tar", out)
    (folder / CLAIM).write_text("{")
    with pytest.raises(FeedrateError, match=r'claim\.json" is damaged'):
        feedrate.open(folder)
