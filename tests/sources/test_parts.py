import json
import os
import shutil
import sys

import pytest

from feedrate.errors import FeedrateError
from feedrate.records.table import Table
from feedrate.sources import folder, piles
from feedrate.sources import scan as scanning
from feedrate.sources.scan import join_parts, list_source, scan_part
from making import class_folders, jpeg, scan, skipped, snapshot, write_files
from running import command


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


def run_parts(source, work, parts, **options):
    list_source(source, work)
    for part in reversed(range(parts)):
        scan_part(source, work, part, parts, threads=1 + part % 2, **options)


def join(source, work, parts, out, **options):
    return join_parts(source, work, parts, out / "samples.parquet", out / "skipped.csv", **options)


@pytest.mark.parametrize("limit", [None, 1, 12, 30])
@pytest.mark.parametrize("parts", [1, 3, 50])
def test_any_number_of_parts_gives_the_same_files(source, out, work, mixed, parts, limit):
    (source / "val/a/dead.jpg").symlink_to("nowhere")
    table, whole = scan(source, out / "whole", limit=limit)
    run_parts(source, work, parts, limit=limit)
    assert join(source, work, parts, out / "parts", limit=limit) == whole
    assert snapshot(out / "parts") == snapshot(out / "whole")
    assert len(table) == min(limit or 27, 27)
    listed = [*table.column("name"), *skipped(out / "whole")]
    assert sorted(listed) == sorted([*mixed, "val/a/dead.jpg"])


def test_how_much_is_held_in_memory_changes_nothing(source, out, mixed, monkeypatch):
    scan(source, out / "roomy", limit=25)
    for name in ("_LINE", "_BUFFERED", "_SORTED_AT_ONCE"):
        monkeypatch.setattr(piles, name, 2)
    _, found = scan(source, out / "tight", limit=25)
    assert snapshot(out / "tight") == snapshot(out / "roomy")
    bad = list(skipped(out / "tight"))[: found.bad]
    assert bad == sorted(bad) == [name for name, _ in found.examples]


def test_fail_names_the_same_image_for_any_number_of_parts(source, out, work, mixed, monkeypatch):
    monkeypatch.setattr(scanning, "_BLOCK", 4)
    outcomes = set()
    for parts in (1, 2, 3, 7, 50):
        run_parts(source, work, parts, on_bad_sample="fail")
        with pytest.raises(FeedrateError, match=r"bad\d.jpg.*an empty file") as error:
            join(source, work, parts, out, on_bad_sample="fail")
        outcomes.add((str(error.value), (out / "skipped.csv").read_bytes()))
    assert len(outcomes) == 1
    assert not (out / "samples.parquet").exists()


def test_a_part_and_the_join_may_run_again(source, out, work, mixed):
    run_parts(source, work, 3, limit=12)
    before = snapshot(work)
    join(source, work, 3, out / "first", limit=12)
    scan_part(source, work, 1, 3, limit=12)
    join(source, work, 3, out / "again", limit=12)
    assert snapshot(out / "again") == snapshot(out / "first")
    assert snapshot(work) == before


DAMAGE = {
    "removed": lambda file: file.unlink(),
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-5]),
    "doubled": lambda file: file.write_bytes(file.read_bytes() * 2),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["images-*", "found-*", "ignored", "inventory.json"])
def test_a_damaged_work_file_is_an_error(source, out, work, mixed, pattern, damage):
    run_parts(source, work, 3)
    file = max(work.glob(pattern))
    DAMAGE[damage](file)
    with pytest.raises(FeedrateError, match=file.name):
        if pattern == "images-*":
            scan_part(source, work, 2, 3)
        else:
            join(source, work, 3, out)
    assert not (out / "samples.parquet").exists()


def test_parts_of_another_scan_are_not_joined(source, out, work, tmp_path):
    class_folders(source, 12)
    run_parts(source, work, 2, limit=6)
    for parts, limit in ((2, 7), (3, 6)):
        with pytest.raises(FeedrateError, match="is missing"):
            join(source, work, parts, out, limit=limit)
    shutil.copytree(work, tmp_path / "late")
    list_source(source, work, seed=1)
    for file in (tmp_path / "late").glob("found-*"):
        shutil.copy(file, work)
    with pytest.raises(FeedrateError, match="is missing"):
        join(source, work, 2, out, limit=6)


def test_listing_again_forgets_the_last_listing(source, out, work):
    class_folders(source, 6)
    list_source(source, work)
    (source / "class0/0000.jpg").unlink()
    run_parts(source, work, 2)
    join(source, work, 2, out)
    assert len(Table(out / "samples.parquet")) == 5


def test_the_listing_gives_the_survey_which_survives_json(source, work, mixed):
    (source / "train/c").symlink_to("unmounted")
    found = list_source(source, work)
    assert found == folder.survey(source)
    assert folder.Survey.from_json(json.loads(json.dumps(found.to_json()))) == found


def test_a_source_needs_an_image_but_no_extension(source, out, work):
    write_files(source, {"notes": b"text"})
    for look in (folder.survey, lambda root: list_source(root, work), lambda root: scan(root, out)):
        with pytest.raises(FeedrateError, match="holds no images"):
            look(source)
    write_files(source, {"picture": jpeg(0)})
    assert list_source(source, work) == folder.survey(source)


def test_a_list_beside_each_image_is_counted_and_no_work_folder_stays(source, out):
    write_files(source, {"a.jpg": jpeg(0)} | {f"{n}.txt": b"x" for n in range(8)})
    assert '"4.txt" and 3 more.' in scan(source, out)[1].notes[0]
    assert sorted(os.listdir(out)) == ["samples.parquet", "skipped.csv"]


def test_the_survey_does_not_load_pyarrow(tmp_path):
    code = "import sys, feedrate.sources.folder; assert 'pyarrow' not in sys.modules"
    command(sys.executable, "-c", code, cwd=tmp_path, check=True)
