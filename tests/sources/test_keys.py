import pytest

from feedrate.sources.listing import entries_of, walk
from feedrate.storage.s3path import Object
from making import write_files


def entries(keys):
    return entries_of(Object(key, int("." in key[-4:]), "tag") for key in sorted(keys))


def test_keys_give_the_entries_of_the_same_folder(source):
    names = ["a/1.jpg", "a/x/y/2.jpg", "a/z.jpg", "a b/1.jpg", "a.jpg", "a/._1.jpg", "Thumbs.db"]
    names += ["__MACOSX/a/._1.jpg", "__MACOSX/b.jpg", ".git/a/b.c", "a/.cache/.more/1.jpg"]
    write_files(source, dict.fromkeys(names, b"x"))
    (source / "empty/inside").mkdir(parents=True)
    found = entries([*names, "", "a/", "empty/inside/", "__MACOSX/", "__MACOSX/a/"])
    assert sorted(entry._replace(stamp="") for entry in found) == sorted(
        entry._replace(stamp="") for entry in walk(source)
    )


@pytest.mark.parametrize("key", ["a//b.jpg", "/x.jpg", "./x.jpg", "a/../x.jpg"])
def test_a_key_that_no_file_could_have_is_listed_as_bad(key):
    last = list(entries([key]))[-1]
    assert (last.path, last.bad) == (key, True)
    assert "folder name" in last.skip
