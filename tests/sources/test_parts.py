"""Every kind of source gives the same table, in however many parts it is checked."""

import json
import os
import shutil
import sys
from importlib import import_module

import pytest

from feedrate.errors import FeedrateError
from feedrate.sources import folder, kinds
from feedrate.sources.reading import Reading
from feedrate.sources.scan import external_sort
from feedrate.sources.scan import parts as scanning
from feedrate.sources.scan.inventory import Inventory
from feedrate.sources.scan.list_folder import list_folder
from feedrate.sources.scan.parts import check_part, join_parts
from feedrate.sources.scan.skipped import Policy
from feedrate.sources.summary import SourceSummary
from making import class_folders, jpeg, records, scan, skipped, snapshot, take, write_files
from running import command

SKIP, FAIL = Policy(), Policy("fail")


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def mixed(source):
    splits = ("val", "train")
    files = write_files(
        source, [f"{s}/{c}/{n}.jpg" for s in splits for c in "ab" for n in range(6)]
    )
    files |= write_files(source, ["train/a/new\nline.jpg", "train/b/no_extension", "loose.jpg"])
    files |= write_files(source, {f"train/a/bad{n}.jpg": b"" for n in range(7)})
    return files | write_files(source, {"train/labels.csv": b"x", ".DS_Store": b"x"})


def by_walk(source, work, limit=None, policy=SKIP):
    return list_folder(source, work, limit=limit)


def by_reader(source, work, limit=None, policy=SKIP):
    return kinds.list_source("auto", Reading(source), work, seed=0, limit=limit, policy=policy)


def check_parts(work, parts, policy=SKIP):
    for part in reversed(range(parts)):
        check_part(Inventory.read(work), part, parts, policy, threads=1 + part % 2)


def join(work, parts, out, policy=SKIP):
    table, skipped_csv = out / "samples.parquet", out / "skipped.csv"
    return join_parts(Inventory.read(work), parts, table, skipped_csv, policy)


def counts(result):
    return result.bad, result.ignored, result.left_out, result.examples, result.notes


@pytest.mark.parametrize("limit", [None, 1, 12, 30])
@pytest.mark.parametrize("parts", [1, 3, 50])
@pytest.mark.parametrize("lister", [by_walk, by_reader])
def test_any_number_of_parts_gives_the_same_files(source, out, work, mixed, lister, parts, limit):
    (source / "val/a/dead.jpg").symlink_to("nowhere")
    table, whole = scan(source, out / "whole", limit=limit)
    lister(source, work, limit)
    check_parts(work, parts)
    assert counts(join(work, parts, out / "parts")) == counts(whole)
    assert snapshot(out / "parts") == snapshot(out / "whole")
    assert len(table) == min(limit or 27, 27)
    listed = [*table.column("name"), *skipped(out / "whole")]
    assert sorted(listed) == sorted([*mixed, "val/a/dead.jpg"])


@pytest.mark.parametrize("name", ["arrays", "audio", "clips", "coco", "parquet", "tfrecord"])
def test_other_kinds_give_the_same_table_in_parts_and_when_joined_twice(source, out, work, name):
    import_module(f"examples.{name}").make(source)
    whole = take(source, out / "whole")[0]
    summary = by_reader(source, work).summary
    check_parts(work, 3)
    for _ in range(2):
        table = join(work, 3, out / "parts").table
        assert table.id == whole.id and len(records(table)) == len(table) == summary.files
        assert table.staging.read_bytes() == whole.staging.read_bytes()
    assert summary.bytes == pytest.approx(table.bytes, rel=0.25)
    assert summary.loose == (name in ("audio", "clips", "coco"))


def test_the_parts_read_a_lists_files_and_the_listing_and_the_join_do_not(source, out, work):
    files = write_files(source, [f"{n}.jpg" for n in range(6)])
    (source / "list.txt").write_text("".join(f"{name} 1\n" for name in files))
    by_reader(source / "list.txt", work)
    files |= write_files(source, {"2.jpg": jpeg(77)})
    check_parts(work, 2)
    source.rename(source.with_name("away"))
    table = join(work, 2, out).table
    source.with_name("away").rename(source)
    assert {name: record["image"] for name, record in records(table).items()} == files


def test_how_much_is_held_in_memory_changes_nothing(source, out, mixed, monkeypatch):
    scan(source, out / "roomy", limit=25)
    for name in ("_ITEMS_PER_LINE", "_BUFFER_BYTES", "_SORTED_AT_ONCE"):
        monkeypatch.setattr(external_sort, name, 2)
    _, found = scan(source, out / "tight", limit=25)
    assert snapshot(out / "tight") == snapshot(out / "roomy")
    bad = list(skipped(out / "tight"))[: found.bad]
    assert bad == sorted(bad) == [name for name, _ in found.examples]


@pytest.mark.parametrize("lister", [by_walk, by_reader])
def test_fail_names_the_same_image_for_any_number_of_parts(
    source, out, work, mixed, lister, monkeypatch
):
    monkeypatch.setattr(scanning, "_BLOCK", 4)
    outcomes = set()
    for parts in (0, 1, 2, 3, 7, 50):
        lister(source, work, policy=FAIL)
        check_parts(work, parts, FAIL)
        with pytest.raises(FeedrateError, match=r"bad\d.jpg.*an empty file") as error:
            join(work, parts, out, FAIL)
        outcomes.add((str(error.value), (out / "skipped.csv").read_bytes()))
    assert len(outcomes) == 1
    assert not (out / "samples.parquet").exists()


def test_a_part_and_the_join_may_run_again(source, out, work, mixed):
    list_folder(source, work, limit=12)
    check_parts(work, 3)
    before = snapshot(work)
    join(work, 3, out / "first")
    check_part(Inventory.read(work), 1, 3)
    join(work, 3, out / "again")
    assert snapshot(out / "again") == snapshot(out / "first")
    assert snapshot(work) == before


DAMAGE = {
    "removed": lambda file: file.unlink(),
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-5]),
    "doubled": lambda file: file.write_bytes(file.read_bytes() * 2),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["records-*", "checks-*", "ignored", "header.json"])
def test_a_damaged_work_file_is_an_error(source, out, work, mixed, pattern, damage):
    list_folder(source, work)
    check_parts(work, 3)
    file = max(work.glob(f"inventory/{pattern}"))
    DAMAGE[damage](file)
    with pytest.raises(FeedrateError, match=file.name):
        join(work, 3, out)
    assert not (out / "samples.parquet").exists()


@pytest.mark.parametrize("damage", ["removed", "cut"])
def test_a_damaged_staging_file_is_an_error_and_no_bad_sample(source, work, damage):
    import_module("examples.parquet").make(source)
    by_reader(source, work)
    DAMAGE[damage](work / "records.bin")
    with pytest.raises(FeedrateError, match=r"records\.bin.*-R scan"):
        check_parts(work, 2)


def test_parts_of_another_scan_are_not_joined(source, out, work, tmp_path):
    class_folders(source, 12)
    list_folder(source, work)
    check_parts(work, 2)
    with pytest.raises(FeedrateError, match="is missing"):
        join(work, 3, out)
    shutil.copytree(work, tmp_path / "late")
    list_folder(source, work)
    for file in (tmp_path / "late").glob("inventory/checks-*"):
        shutil.copy(file, work / "inventory")
    with pytest.raises(FeedrateError, match="is missing"):
        join(work, 2, out)


def test_listing_again_forgets_the_last_listing(source, out, work):
    class_folders(source, 6)
    list_folder(source, work)
    (source / "class0/0000.jpg").unlink()
    list_folder(source, work)
    check_parts(work, 2)
    assert len(join(work, 2, out).table) == 5


def test_the_listing_gives_the_summary_which_survives_json(source, work, mixed):
    (source / "train/c").symlink_to("unmounted")
    summary = list_folder(source, work).summary
    assert summary == folder.summarise(source)
    assert SourceSummary.from_json(json.loads(json.dumps(summary.to_json()))) == summary
    assert (summary.folders[""], summary.folders["val"], summary.folders["val/a"]) == (33, 12, 6)


def test_a_source_needs_an_image_but_no_extension(source, out, work):
    write_files(source, {"notes": b"text"})
    for look in (folder.summarise, lambda root: scan(root, out)):
        with pytest.raises(FeedrateError, match="holds no images"):
            look(source)
    write_files(source, {"picture": jpeg(0)})
    assert list_folder(source, work).summary == folder.summarise(source)


def test_a_list_beside_each_image_is_counted_and_no_work_folder_stays(source, out):
    write_files(source, {"a.jpg": jpeg(0)} | {f"{n}.txt": b"x" for n in range(8)})
    assert '"4.txt" and 3 more.' in scan(source, out)[1].notes[0]
    assert sorted(os.listdir(out)) == ["samples.parquet", "skipped.csv"]


def test_the_summary_does_not_load_pyarrow(tmp_path):
    code = "import sys, feedrate.sources.folder; assert 'pyarrow' not in sys.modules"
    command(sys.executable, "-c", code, cwd=tmp_path, check=True)
