import os
import shutil
import sys

import pytest

import feedrate
from feedrate.errors import FeedrateError
from feedrate.sources import folder
from making import (
    FORMATS,
    assert_whole,
    class_folders,
    contents,
    convert,
    encoded,
    jpeg,
    picture,
    public_data,
    scan,
    skipped,
    snapshot,
    write_files,
)
from running import command


def labels(table):
    return {row.name: row.values.get("label") for row in table.rows()}


def test_awkward_names_are_whole_and_keep_their_spelling(source, out):
    names = ["a.b.c.jpg", "with space.jpg", "café.jpg", "猫.jpg", 'it\'s "x".jpg', "new\nline.jpg"]
    names += ["-dash.jpg", "x" * 196 + ".jpg", "{brace}.jpg", "100%.jpg", "trailing .jpg"]
    files = write_files(source, [f"cl ass.1/{name}" for name in names])
    assert_whole(scan(source, out)[0], out, {name: (data, 0) for name, data in files.items()})


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_whole(source, out):
    write_files(source, {os.fsdecode(b"caf\xe9/caf\xe9.jpg"): jpeg(0)})
    table, _ = scan(source, out)
    assert_whole(table, out, {"caf\\xe9/caf\\xe9.jpg": (jpeg(0), 0)})


def test_names_that_differ_only_in_extension_or_class_are_separate_samples(source, out):
    files = write_files(source, ["a/a.jpg", "b/a.jpg", "a/b.JPG", "a/b.jpeg", "a/no_extension"])
    files |= write_files(source, {"a/a.png": encoded(picture(9), "PNG")})
    expected = {name: (data, "ab".index(name[0])) for name, data in files.items()}
    assert_whole(scan(source, out)[0], out, expected)


def test_clutter_is_listed_but_not_bad_and_shifts_no_label(source, out):
    write_files(source, ["cat/a.jpg", "dog/a.jpg"])
    clutter = {".DS_Store": b"x", "cat/._a.jpg": b"\0\5", "dog/Thumbs.db": b"x", "README.md": b"#"}
    clutter |= {"__MACOSX/cat/._a.jpg": b"x", ".ipynb_checkpoints/a-checkpoint.jpg": jpeg(5)}
    write_files(source, clutter)
    table, found = scan(source, out, on_bad_sample="fail")
    assert labels(table) == {"cat/a.jpg": 0, "dog/a.jpg": 1}
    assert table.schema.classes == ("cat", "dog")
    assert found.bad == 0
    assert set(skipped(out)) == {*clutter, "__MACOSX/", ".ipynb_checkpoints/"}


def test_links_are_followed_and_loops_and_dead_links_are_listed(source, out, tmp_path):
    files = write_files(source, ["cat/deep/er/a.jpg"])
    write_files(tmp_path / "elsewhere", {"b.jpg": jpeg(7), "more/c.jpg": jpeg(8)})
    (source / "cat/b.jpg").symlink_to(tmp_path / "elsewhere/b.jpg")
    (source / "dog").symlink_to(tmp_path / "elsewhere/more")
    (source / "cat/deep/loop").symlink_to(source / "cat")
    (source / "cat/above").symlink_to(tmp_path)
    (source / "cat/self.jpg").symlink_to("self.jpg")
    (source / "cat/dead.jpg").symlink_to("nowhere.jpg")
    os.mkfifo(source / "cat/pipe.jpg")
    table, _ = scan(source, out)
    expected = {"cat/b.jpg": (jpeg(7), 0), "dog/c.jpg": (jpeg(8), 1)}
    assert_whole(table, out, expected | {name: (data, 0) for name, data in files.items()})
    reasons = skipped(out)
    assert reasons.pop("cat/self.jpg").startswith("a link that cannot be followed")
    assert reasons == {
        "cat/deep/loop": "a link loop",
        "cat/above": "a link loop",
        "cat/dead.jpg": "a dead link",
        "cat/pipe.jpg": "not a regular file",
    }


def test_a_link_into_our_own_output_is_not_followed(source, out):
    write_files(source, ["a.jpg"])
    write_files(out / "data/files", ["train-000000/000000000.jpg"])
    (source / "results").symlink_to(out)
    (source / "inside").symlink_to(out / "data/files/train-000000")
    assert list(labels(scan(source, out, ours=[out / "data/files"])[0])) == ["a.jpg"]


def test_images_with_no_class_folder_are_whole_and_unlabelled(source, out):
    files = write_files(source, ["a.jpg", "b.jpg"])
    write_files(source, {"notes/a.txt": b"a"})
    table, _ = scan(source, out)
    assert table.schema.classes == ()
    assert_whole(table, out, {name: (data, None) for name, data in files.items()})


def test_images_beside_class_folders_are_kept_with_no_label(source, out):
    files = write_files(source, ["cat/a.jpg", "loose.jpg"])
    table, found = scan(source, out)
    expected = {"cat/a.jpg": (files["cat/a.jpg"], 0), "loose.jpg": (files["loose.jpg"], None)}
    assert_whole(table, out, expected)
    assert found.notes == ["Files outside the class folders are kept, with no label."]


BROKEN = {
    "empty.jpg": (b"", "an empty file"),
    "cut.jpg": (jpeg(1, (200, 200))[:1500], "truncated"),
    "cut and closed.jpg": (jpeg(1, (200, 200))[:1500] + b"\xff\xd9", "truncated"),
    "header.jpg": (jpeg(1)[:30], "JPEG"),
    "page.jpg": (b"<!DOCTYPE html><html>404</html>", "an HTML page"),
    "cut.png": (encoded(picture(1), "PNG")[:200], "a broken PNG"),
    "noise.jpg": (b"\x01\x02\x03", "not an image"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_image_is_listed_or_with_fail_named(source, out, name):
    data, reason = BROKEN[name]
    write_files(source, {"good.jpg": jpeg(0), name: data})
    table, found = scan(source, out)
    assert (len(table), found.bad) == (1, 1)
    assert reason in skipped(out)[name]
    with pytest.raises(FeedrateError, match=f"{name}.*{reason}.*on_bad_sample=skip"):
        scan(source, out, on_bad_sample="fail")


def test_an_unreadable_file_and_folder_are_listed(source, out, tmp_path):
    write_files(source, ["a/good.jpg", "a/locked.jpg", "b/hidden.jpg"])
    for name in ("a/locked.jpg", "b"):
        (source / name).chmod(0)
    # Root may read anything, unless it gives that right up.
    limited = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    if limited and not shutil.which("setpriv"):
        pytest.skip("running as root, with no setpriv")
    code = (
        f"import sys; sys.path[:0] = {sys.path!r}; from pathlib import Path; import making;"
        "making.scan(Path('source'), Path('out'), max_bad_percent=100)"
    )
    command(*limited, sys.executable, "-c", code, cwd=tmp_path, check=True)
    (source / "b").chmod(0o700)
    assert skipped(out) == {
        "a/locked.jpg": "cannot be read: Permission denied",
        "b/": "the folder cannot be read: Permission denied",
    }


@pytest.mark.parametrize(
    ("bad", "allowed", "stops"), [(10, 1, False), (11, 1, True), (11, 36, False)]
)
def test_many_bad_images_stop_the_scan_unless_allowed(source, out, bad, allowed, stops):
    class_folders(source, 20)
    write_files(source, {f"class{n % 3}/bad{n}.jpg": b"" for n in range(bad)})
    if stops:
        with pytest.raises(FeedrateError, match=r"11 of 31 images .* max_bad_percent=36"):
            scan(source, out, max_bad_percent=allowed)
    else:
        assert scan(source, out, max_bad_percent=allowed)[1].bad == bad


def test_three_hundred_classes_keep_their_labels(source, out):
    files = write_files(source, [f"{n:03d}/a.jpg" for n in range(300)])
    expected = {name: (data, int(name[:3])) for name, data in files.items()}
    assert_whole(scan(source, out)[0], out, expected)


def test_one_sample_of_one_pixel_is_whole(source, out):
    write_files(source, {"only/dot.jpg": jpeg(0, (1, 1))})
    assert_whole(scan(source, out)[0], out, {"only/dot.jpg": (jpeg(0, (1, 1)), 0)})


def test_splits_share_one_numbering_when_one_lacks_a_class(source, out, format):
    write_files(source, ["Train/ant/1.jpg", "Train/bee/2.jpg", "val/bee/3.jpg", "test/4.jpg"])
    data = convert(scan(source, out)[0], format, out)
    found = {
        split: {name: label for name, (_, label) in contents(data, split).items()}
        for split in (None, "VAL", "test")
    }
    assert found == {
        None: {"Train/ant/1.jpg": 0, "Train/bee/2.jpg": 1},
        "VAL": {"val/bee/3.jpg": 1},
        "test": {"test/4.jpg": None},
    }
    with pytest.raises(FeedrateError, match='unknown split "validation"'):
        feedrate.open(data, "validation")


@pytest.mark.parametrize(
    ("names", "stated", "splits", "classes"),
    [
        (["bus/a.jpg", "train/a.jpg"], None, ["train"], ("bus", "train")),
        (["train/x/a.jpg", "val/x/a.jpg", "more/a.jpg"], None, ["train", "val", "more"], ("x",)),
        (["train/x/a.jpg", "preview.jpg"], None, ["train", "unsplit"], ("x",)),
        (["Training/x/a.jpg", "Testing/x/a.jpg"], None, ["train", "test"], ("x",)),
        (["train/n1/a.jpg", "val/images/a.jpg"], None, ["train", "val"], ("n1",)),
        (["train/b/a.jpg", "val/a/a.jpg"], None, ["train", "val"], ("a", "b")),
        (["images/a.jpg"], None, ["train"], ()),
        (["train/a.jpg", "test/a.jpg"], False, ["train"], ("test", "train")),
        (["2023/x/a.jpg", "2024/y/a.jpg"], True, ["2023", "2024"], ("x", "y")),
    ],
)
def test_top_folders_are_read_as_splits_or_classes(source, out, names, stated, splits, classes):
    write_files(source, names)
    table, found = scan(source, out, splits=stated)
    assert ([split.name for split in table.splits], table.schema.classes) == (splits, classes)
    assert len(table) == len(names)
    assert bool(found.notes) == (stated is None and "Training" not in names[0])


def test_a_folder_that_may_be_split_or_class_asks(source):
    write_files(source, [f"{name}/web/a.jpg" for name in ("bus", "car", "ship", "train")])
    with pytest.raises(FeedrateError, match="splits: true"):
        folder.summarise(source)


def test_an_empty_class_folder_and_a_dead_link_to_one_keep_their_numbers(source, out):
    write_files(source, ["a/1.jpg", "d/2.jpg"])
    (source / "b").mkdir()
    (source / "c").symlink_to("unmounted")
    assert labels(scan(source, out, max_bad_percent=100)[0]) == {"a/1.jpg": 0, "d/2.jpg": 3}


def test_the_order_is_a_seeded_shuffle_and_limit_a_subset(source, out):
    files = class_folders(source, 60)
    before = snapshot(source)
    first, again, other = (list(labels(scan(source, out, seed=seed)[0])) for seed in (0, 0, 1))
    assert first == again != other
    assert first != sorted(first) == sorted(other) == sorted(files)
    assert snapshot(source) == before
    (source / first[0]).write_bytes(b"")
    table, found = scan(source, out, limit=10)
    assert list(labels(table)) == first[1:11]
    assert (found.bad, found.left_out) == (1, 49)
    assert set(skipped(out)) == set(files) - set(first[1:11])


def test_a_name_that_looks_like_a_formula_stays_text_in_skipped_csv(source, out):
    write_files(source, {"a.jpg": jpeg(0), "=1+1.jpg": b"", '@x,"y".jpg': b""})
    scan(source, out, max_bad_percent=100)
    assert set(skipped(out)) == {"./=1+1.jpg", './@x,"y".jpg'}


def test_the_summary_notices_every_change_to_an_image(source):
    write_files(source, {"a/1.jpg": b"one"})
    seen = [folder.summarise(source).fingerprint]
    assert folder.summarise(source).fingerprint == seen[0]
    before = (source / "a/1.jpg").stat()

    def edit_and_hide_it():
        (source / "a/1.jpg").write_bytes(b"two")
        os.utime(source / "a/1.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))

    changes = [
        lambda: write_files(source, ["a/2.jpg"]),
        lambda: (source / "b").mkdir(),
        lambda: (source / "a/2.jpg").rename(source / "b/2.jpg"),
        lambda: (source / "b/2.jpg").unlink(),
        edit_and_hide_it,
    ]
    for change in changes:
        change()
        seen.append(folder.summarise(source).fingerprint)
        assert seen[-1] not in seen[:-1]


def test_real_photos_take_labels_from_folders_and_say_so(out):
    table, found = scan(public_data("photos"), out)
    assert (len(table), len(table.schema.classes), table.schema.classes[-1]) == (47, 19, "84")
    (note,) = found.notes
    assert note.startswith('Labels come from the class folders. Not read: "image_list.txt". To use')


def test_real_split_folders(out):
    table, _ = scan(public_data("split-folders"), out)
    for format in FORMATS:
        splits = feedrate.open(convert(table, format, out)).manifest.splits
        assert splits == {"train": 2, "validation": 2, "test": 2}
