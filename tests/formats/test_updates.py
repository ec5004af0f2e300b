"""A dataset follows its source. What has not changed stays, and so does the live version."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import feedrate
from feedrate import cli
from feedrate.dataset import switch
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.verify import verify
from feedrate.durable import UNFINISHED
from feedrate.formats.variants import DEFAULTS, Options
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from feedrate.sources.scan import growth
from growing import OWN_READERS, SHARD, Source, followed, ours, staged, theirs, update
from making import ROOT, spool, table_of
from running import stamps


def ids(folder):
    table = Manifest.load(folder).table
    return dict(zip(table.column("name"), table.ids(0, len(table)).tolist(), strict=True))


VARIANTS = [
    ("tar", Options("gzip")),
    ("zarr", Options("zstd", 3000, "sharded")),
    ("zarr", Options(store="zip")),
    ("tiledb", Options("lz4", 3000)),
]


@pytest.mark.parametrize(
    ("format", "options"), [*((name, DEFAULTS) for name in ("files", *OWN_READERS)), *VARIANTS]
)
def test_after_any_changes_it_holds_the_source_and_ids_and_labels_stay(tmp_path, format, options):
    source = Source(tmp_path, seed=len(format), files=120)
    source.update(format, options)
    known, classes, kept = ids(source.folder), feedrate.open(source.folder).classes, 0
    for _ in range(6):
        source.change()
        kept += len(source.update(format, options).kept)
        source.assert_current(format if options == DEFAULTS else "")
        now = ids(source.folder)
        assert all(known.setdefault(name, number) == number for name, number in now.items())
        assert len({*known.values()}) == len(known), "an id was given twice"
        before, classes = classes, feedrate.open(source.folder).classes
        assert classes[: len(before)] == before
    assert kept > 10 or options.store == "zip"
    source.folder = shutil.move(source.folder, tmp_path / "else where")
    source.assert_current()


@pytest.mark.parametrize("format", OWN_READERS)
def test_only_the_shards_that_changed_are_written(tmp_path, format):
    source = Source(tmp_path, files=240)
    total = len(source.update(format).plan.shards)
    names, before = [r["name"] for r in feedrate.open(source.folder)], stamps(source.folder)
    source.add(3, classes="a")
    assert len(source.update(format).kept) >= total - 1
    dataset = feedrate.open(source.folder)
    assert [r["name"] for r in dataset][:240] == names and dataset.classes == [*"bdfa"]
    assert len(before.items() - stamps(source.folder).items()) < 35

    (source.root / names[100]).unlink()
    del source.files[names[100]]
    done = source.update(format)
    assert len(done.plan.shards) - len(done.kept) <= 2
    now = [r["name"] for r in feedrate.open(source.folder)]
    assert now[:100] + now[101:240] == names[:100] + names[101:]
    source.assert_current(format)
    assert not source.update(format).kept and not (source.folder / "_feedrate/staged").exists()


@pytest.mark.parametrize("shard_size", [SHARD, None])
def test_small_updates_leave_no_more_shards_than_a_new_conversion_needs(tmp_path, shard_size):
    source = Source(tmp_path, files=6)
    for _ in range(30):
        shards = len(source.update("tar", shard_size=shard_size).plan.shards)
        source.add(3)
    assert shards <= 2 * len(source.update("tfrecord", shard_size=shard_size).plan.shards)


def cube(number, version):
    return np.full((4, 5), 1000 * version + number, "f4")


@pytest.mark.parametrize(
    ("format", "options"),
    [("zarr", Options(chunk_size=400)), ("tiledb", Options("zstd", 400)), ("memmap", DEFAULTS)],
)
@pytest.mark.parametrize("frames", [1, 3])
def test_dense_arrays_and_videos_follow_too(out, format, options, frames):
    fields = (Field("depth", "array", dtype="float32", shape=(4, 5)), Field("note", "text"))
    held, folder, earlier = dict.fromkeys(range(90), 0), out / format, None
    for gone, changed in (
        ((), ()),
        ((), range(90, 99)),
        (range(30, 33), ()),
        ((), [60]),
        ([94], ()),
    ):
        held = {n: v for n, v in held.items() if n not in gone} | dict.fromkeys(changed, 1)
        values = {f"r{n}": {"depth": cube(n, v), "note": "x" * n} for n, v in sorted(held.items())}
        given = (Incoming(k, v, group=str(int(k[1:]) // frames)) for k, v in values.items())
        table = spool(given, Schema(fields), out / "staging", out / "samples.parquet")
        update(table, format, folder, out / "work", 700, options)
        assert not verify(Manifest.load(folder))
        for dataset, wanted in filter(None, (earlier, earlier := (feedrate.open(folder), values))):
            np.testing.assert_equal({r.pop("name"): r for r in dataset}, wanted)
        groups = [int(record["name"][1:]) // frames for record in earlier[0]]
        assert np.count_nonzero(np.diff(groups)) + 1 == len({*groups})


def delivered(batches):
    return sorted(bytes(image) for batch in batches for image in batch["image"])


def finishes_its_epoch(source, format, options=DEFAULTS, storage=None, **how):
    source.update(format, options, storage)
    old = sorted(data for name, data in source.files.items() if name[0] == "t")
    loader = feedrate.Loader(str(source.folder), 4, "raw", verify=False, **how)
    dataset, batches = feedrate.open(str(source.folder)), iter(loader)
    seen = [*islice(batches, 2)]
    for _ in range(2):
        source.remove(5)
        source.edit(5)
        source.add(2)
        source.update(format, options, storage)
        seen.append(next(batches))
    assert delivered([*seen, *batches]) == delivered(loader) == old
    for own in (dataset, pickle.loads(pickle.dumps(dataset))):
        assert sorted(record["image"] for record in own) == old
    source.assert_current()


@pytest.mark.parametrize("how", [{}, {"shuffle_buffer": 8}], ids=["plain", "windows"])
@pytest.mark.parametrize(("format", "options"), [*((n, DEFAULTS) for n in OWN_READERS), *VARIANTS])
def test_a_loader_stays_with_its_version(tmp_path, format, options, how):
    finishes_its_epoch(Source(tmp_path), format, options, **how)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["files", "tar", "tiledb"])
def test_a_loader_stays_with_its_version_on_s3(tmp_path, prefix, format):
    finishes_its_epoch(Source(tmp_path, files=30), format, storage=prefix, shuffle_buffer=8)


def test_replaced_files_go_after_a_day_and_their_readers_are_told(tmp_path, monkeypatch):
    source = Source(tmp_path)
    source.update("tar")
    dataset = feedrate.open(source.folder)
    monkeypatch.setattr(switch, "KEPT_FOR_S", 0)
    for _ in range(2):
        source.remove(1)
        source.update("tar")
    assert not (source.folder / "_feedrate/retired").exists()
    with pytest.raises(feedrate.FeedrateError, match="Open it again"):
        list(dataset)


def test_a_state_of_an_earlier_version_holds_only_between_epochs(tmp_path):
    source = Source(tmp_path)
    source.update("tar")
    batches = iter(loader := feedrate.Loader(source.folder, 8, "raw"))
    [*islice(batches, 2)]
    inside, _, after = loader.state_dict(), [*batches], loader.state_dict()
    source.add(5)
    source.update("tar")
    with pytest.raises(ValueError, match=r"middle of epoch 0.*updated since"):
        feedrate.Loader(source.folder, 8, "raw").load_state_dict(inside)
    (loader := feedrate.Loader(source.folder, 8, "raw")).load_state_dict(after)
    assert loader.state_dict()["epoch"] == 1 and len(delivered(loader)) == 65


def test_an_update_that_fails_its_verification_leaves_the_live_version(tmp_path):
    source = Source(tmp_path)
    source.update("tar")
    before = source.records
    source.add(20)
    work = source.out / "work/tar"
    conversion = staged(followed(source.table(), source.folder), "tar", source.folder, work, SHARD)
    next(source.folder.glob("_feedrate/staged/*.tar")).write_bytes(b"")
    with pytest.raises(feedrate.FeedrateError, match="left as it was"):
        conversion.finish()
    assert ours(source.folder) == before and len(theirs(source.folder, "tar", "train")) == 60
    source.update("tar")
    source.assert_current("tar")


def test_a_file_of_the_users_in_the_way_of_a_new_shard_stops_the_update(tmp_path):
    source = Source(tmp_path)
    shards = sum(shard.split == "train" for shard in source.update("tar").plan.shards)
    (mine := source.folder / f"train-{shards:06d}.tar").write_bytes(b"mine")
    source.add(30)
    with pytest.raises(feedrate.FeedrateError, match="feedrate did not make it"):
        source.update("tar")
    assert mine.read_bytes() == b"mine" and cli.main(["verify", str(source.folder)]) == 0


# A server that forks for each update, and kills the fork before its so manieth change of a file.
KILLING = """
import os, signal, sys
from pathlib import Path
import pyarrow.parquet, zarr, tiledb, growing, making
for line in sys.stdin:
    root, format, left = line.rstrip().rsplit(" ", 2)
    if not (child := os.fork()):
        left, out = [int(left)], Path(root, "out")
        table = making.scan(Path(root, "source"), out)[0]
        def count(event, _):
            if event in ("os.rename", "os.remove", "os.link"):
                left[0] -= 1
                if not left[0]:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(count)
        growing.update(table, format, out / "data" / format, out / "work" / format, 8000)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "format",  # TFRecord and RecordIO replace their shards as tar does
    [pytest.param(n, marks=[pytest.mark.exhaustive] * ("record" in n)) for n in OWN_READERS],
)
def test_a_kill_at_any_point_leaves_the_old_version_or_the_new(tmp_path, format, request):
    source = Source(tmp_path, seed=len(format) + 1, files=90)
    source.update(format)
    path = os.pathsep.join(
        str(ROOT / folder) for folder in ("workflow", "tests/support", "scripts")
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command, seen = [sys.executable, "-c", KILLING], set()
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, **pipes) as server:
        states = [source.records]  # that the folder may hold
        for number in range(80 if request.config.getoption("--all") else 14):
            source.change()
            states.append(source.records)
            print(tmp_path, format, source.random.randrange(1, 100), file=server.stdin)
            status = int(server.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            found = ours(source.folder)
            assert found in states
            assert not verify(Manifest.load(source.folder))
            seen.add((status, (source.folder / "_feedrate/staged/switch.json").exists()))
            states = states[states.index(found) :]
            if status == 0:
                source.assert_current(format)
            elif number % 3 == 0:
                source.update(format)
                source.assert_current(format)
    source.update(format)
    source.assert_current(format)
    assert {(-signal.SIGKILL, False), (-signal.SIGKILL, True)} <= seen


@pytest.mark.parametrize("is_update", [False, True])
def test_a_tiledb_schema_that_was_never_renamed_is_written_again(tmp_path, monkeypatch, is_update):
    def killed_before_the_rename(path, folder, name):
        shutil.copy(path, (folder / name).with_name(f".{(folder / name).name}{UNFINISHED}"))
        raise KeyboardInterrupt

    source = Source(tmp_path)
    if is_update:
        source.update("tiledb")
        source.add(9)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("feedrate.formats.tiledb.writing.copy", killed_before_the_rename)
        source.update("tiledb")
    source.update("tiledb")
    source.assert_current("tiledb")
    assert sum("/__schema/__" in file.name for file in Manifest.load(source.folder).files) == 2


def test_labels_that_the_source_gives_as_numbers_are_not_changed(out):
    def table(name, classes):
        given = (Incoming(own, {"image": b"x", "label": n}) for n, own in enumerate(classes))
        schema = Schema((Field("image", "bytes"), Field("label", "int")), classes)
        return spool(given, schema, out / name, out / f"{name}.parquet")

    new = growth.follow(table("new", ("b", "d", "f")), table("old", ("b", "f")), False)
    assert {row.name: row.values["label"] for row in new.rows()} == {"b": 0, "d": 1, "f": 2}


def test_a_record_that_the_format_cannot_hold_leaves_the_live_version(out):
    update(table_of(out, [b"a"], [1]), "recordio", out / "copy", out / "work")
    with pytest.raises(feedrate.FeedrateError, match="left as it was: RecordIO stores labels"):
        update(table_of(out, [b"a", b"b"], [1, 2**24 + 1]), "recordio", out / "copy", out / "work")
    assert len(feedrate.open(out / "copy")) == 1
