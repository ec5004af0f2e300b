"""How the rows of a table find their files and their splits."""

import io

import numpy as np
import pytest
import soundfile

from examples.pictures import jpeg
from feedrate.errors import FeedrateError
from feedrate.sources import kinds
from feedrate.sources.kinds.table import file_search
from feedrate.sources.reading import Incoming, Reading
from making import records, skipped, take, write_files


@pytest.fixture
def read(source, out):
    def read(samples, lists, path=None, **options):
        write_files(source, samples)
        write_files(source, {name: text.encode() for name, text in lists.items()})
        path = next(iter(lists)) if path is None else path
        table, _, read.spooled = take(source / path, out, "table", **options)
        return records(table)

    return read


def field(rows, name):
    return {key: row.get(name) for key, row in rows.items()}


def test_ids_stay_text_and_find_their_files(read):
    names = [f"train/{id}.jpg" for id in ("007", "7", "1e5", "NA", "a.b")]
    files = {name: jpeg(n) for n, name in enumerate(names)}
    rows = read(
        files | {"train/7.xml": b"<a/>"}, {"l.csv": "id,label\n007,0\n7,1\n1e5,2\nNA,3\na.b,4"}
    )
    assert field(rows, "image") == files
    assert field(rows, "label") == {name: n for n, name in enumerate(names)}


def test_paths_are_found_however_they_are_written(read, source):
    files = [
        "x/a.jpg",
        "x/b.jpg",
        "x/c.jpg",
        "y/d.jpg",
        "x/e\u0301/e\u0301.jpg",
        "x/ü.jpg",
        "x/s/f.jpg",
    ]
    cells = [
        "./a.jpg",
        f"{source}/x/b.jpg",
        "s/../c.jpg",
        "..\\y\\d.jpg",
        "é/é.jpg",
        "u\u0308",
        "s\\f",
    ]
    rows = read(files, {"x/l.txt": "".join(f"{cell} {n}\n" for n, cell in enumerate(cells))})
    names = [name.removeprefix("x/").replace("y/", "../y/") for name in files]
    assert field(rows, "image") == {name: jpeg(n) for n, name in enumerate(names)}


def test_root_finds_the_paths_of_another_machine(read, source):
    table = "path,label\nC:\\data\\cat\\1.jpg,0\nC:\\data\\dog\\1.jpg,1\n"
    rows = read(["i/cat/1.jpg", "i/dog/1.jpg"], {"meta/l.csv": table}, root=str(source / "i"))
    assert field(rows, "label") == {"cat/1.jpg": 0, "dog/1.jpg": 1}


@pytest.mark.parametrize("table", ["id,label\n1,0\n", "x,y\nab12,c\nab13,c\n", "f,text\nq.jpg,a\n"])
def test_ids_that_match_no_file_are_an_error(read, table):
    with pytest.raises(FeedrateError, match=r"line 2: no file for .*root.*path_column"):
        read(["other.jpg"], {"l.csv": table})


def test_an_id_with_two_files_is_an_error_unless_the_split_tells(read, out):
    files = ["train/1.jpg", "train/2.jpg", "test/1.jpg", "test/3.jpg"]
    with pytest.raises(FeedrateError, match=r'"1" may be "test/1.jpg", "train/1.jpg".*root'):
        read(files, {"l.csv": "id,label\n1,0\n"})
    rows = read([], {"l.csv": "id,split\n1,Training\n1,test\n2,train\n3,train\n"})
    assert field(rows, "split") == {name: name.split("/")[0] for name in files[:3]}
    assert 'line 5: no file for "3"' in skipped(out)["3"]


def test_rows_without_files_and_files_without_rows_are_both_listed(read, out, source):
    files = ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "emu/1.jpg", "backup/ant/1.jpg"]
    rows = read(files, {"l.txt": "ant/1.jpg ant\ncat/1.jpg cat\ndog/1.jpg dog\n"})
    assert field(rows, "label") == {"cat/1.jpg": 1, "dog/1.jpg": 2}
    assert skipped(out) == {
        "ant/1.jpg": f'"l.txt" line 1: no file for "ant/1.jpg" (looked in "{source}/ant/")',
        **dict.fromkeys(["cat/2.jpg", *files[3:]], "no row names this file"),
    }
    assert read.spooled.bad == 1


def test_nothing_unrelated_is_watched_reported_or_searched_to_its_end(source, monkeypatch):
    monkeypatch.setattr(file_search, "SEARCH_LIMIT", 30)
    write_files(source, ["images/1.jpg", "results/1.jpg", ".cache/1.jpg", "big/z/1.jpg"])
    write_files(source, {f"big/a/{n}.py": b"" for n in range(40)} | {"l.csv": b"id,label\n1,0\n"})
    watched = set()
    reading = Reading(source / "l.csv", {}, (source / "results",), watched.add)
    [record] = kinds.read("table", reading)
    assert record.name == "images/1.jpg"
    assert {str(path).rstrip("/") for path in watched} == {f"{source}/l.csv", f"{source}/images"}


def test_further_columns_of_files_become_fields(read):
    array, sound = io.BytesIO(), io.BytesIO()
    np.save(array, np.arange(3))
    soundfile.write(sound, np.zeros(80), 8000, format="WAV")
    files = {"images/1.png": jpeg(0), "masks/1.png": jpeg(1), "1.npy": array.getvalue()}
    assert read(files, {"l.csv": "mask,image,depth\n1.png,1.png,1.npy\n"})["images/1.png"] == {
        "split": "train",
        "image": jpeg(0),
        "mask": jpeg(1),
        "depth": array.getvalue(),
    }
    assert read([], {"l.txt": "images/1.png masks/1.png\n"})["images/1.png"]["mask"] == jpeg(1)
    rows = read({"clips/s.wav": sound.getvalue()}, {"l.tsv": "path\tsentence\ns.wav\tyes\n"})
    assert rows == {"clips/s.wav": {"split": "train", "audio": sound.getvalue(), "sentence": "yes"}}


@pytest.mark.parametrize(
    ("files", "given"),
    [
        ({"s.txt": "a train\nb training\nc val\nz val\n"}, "s.txt"),
        ({"s.csv": "Split;Image\ntrain;i/a.jpg\ntrain;i/b.jpg\nval;i/c.jpg\n"}, "s.csv"),
        ({"s/train.txt": "a\nb\n", "s/val.txt": "c\n", "s/trainval.txt": "a\nb\nc\n"}, "s"),
        ({"val_list.txt": "i/c.jpg\n"}, "val_list.txt"),
    ],
)
def test_splits_come_from_a_split_file(read, source, files, given):
    lists = {"l.csv": "id,label\na,0\nb,1\nc,0\n"} | files
    rows = read(["i/a.jpg", "i/b.jpg", "i/c.jpg"], lists, split_file=str(source / given))
    assert field(rows, "split") == {"i/a.jpg": "train", "i/b.jpg": "train", "i/c.jpg": "val"}


def test_splits_that_cannot_be_right_are_refused(read, source):
    with pytest.raises(FeedrateError, match=r"line 2 and .* line 3 .* the splits train and val"):
        read(["a.jpg"], {"l.csv": "id,split\na,train\na,val\n"})
    with pytest.raises(FeedrateError, match=r'line 2: "../x" cannot be a split'):
        read([], {"l.csv": "id,split\na,../x\n"})
    with pytest.raises(FeedrateError, match="names no row of the table"):
        read([], {"l.txt": "a 1\n", "val.txt": "q\n"}, split_file=str(source / "val.txt"))


def test_splits_come_from_the_files_folders_unless_turned_off(read):
    lists = {"l.txt": "train/a.jpg 0\nVAL/a.jpg 0\n"}
    assert {*field(read(["train/a.jpg", "VAL/a.jpg"], lists), "split").values()} == {"train", "val"}
    assert {*field(read([], lists, splits=False), "split").values()} == {"train"}


def test_a_folder_of_lists_shares_its_classes(read, out):
    lists = {"train.csv": "id,label\n1,cat\n2,dog\n", "val.csv": "label,id\ndog,1\n"}
    lists |= {"test.csv": "id\n1\n", "sample_submission.csv": "id,label\n1,cat\n"}
    rows = read(["train/1.jpg", "train/2.jpg", "val/1.jpg", "test/1.jpg"], lists, "")
    assert {name: (row["split"], row.get("label")) for name, row in rows.items()} == {
        "train/1.jpg": ("train", 0),
        "train/2.jpg": ("train", 1),
        "val/1.jpg": ("val", 1),
        "test/1.jpg": ("test", None),
    }
    assert [*skipped(out)] == ["sample_submission.csv"]


def test_unrelated_lists_are_named_with_the_option_that_chooses(read):
    lists = {"birds.csv": "id,label\na,0\n", "cars.csv": "id,label\nb,0\n"}
    with pytest.raises(FeedrateError, match=r'(?s)"birds.csv", "cars.csv".*files: birds.csv'):
        read(["a.jpg", "b.jpg"], lists, "")
    assert [*read([], lists, "", files="cars.*")] == ["b.jpg"]


def test_a_list_that_changes_while_it_is_read_is_refused(source):
    write_files(source, {"a.jpg": jpeg(0), "b.jpg": jpeg(1), "l.txt": b"a.jpg 0\nb.jpg 1\n"})
    items = kinds.read("table", Reading(source / "l.txt"))
    assert isinstance(next(items), Incoming)
    (source / "l.txt").write_text("b.jpg 0\n")
    with pytest.raises(FeedrateError, match="changed while it was read"):
        list(items)
