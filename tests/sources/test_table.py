"""Lists and tables in text: their dialects, labels and other columns."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest

import examples.table
import making
from examples.pictures import jpeg
from feedrate.errors import FeedrateError
from feedrate.sources.kinds import text_file
from making import public_data, records, skipped, take, write_files

ABC = ["a.jpg", "b.jpg", "c.jpg"]


@pytest.fixture
def read(source, out):
    """Writes a list beside three images, and gives its records without them."""
    write_files(source, ABC)

    def read(content, name="list.csv", **options):
        (source / name).write_bytes(content.encode() if isinstance(content, str) else content)
        table, reading, _ = take(source / name, out, **options)
        read.classes, read.notes = table.schema.classes, " ".join(reading.notes)
        return {
            name: {k: plain(v) for k, v in row.items() if k not in ("image", "split")}
            for name, row in records(table).items()
        }

    return read


def plain(value):
    return value.tolist() if isinstance(value, np.ndarray) else value


def column(rows, field):
    return [rows[name].get(field) for name in sorted(rows)]


def test_the_public_list_gives_each_photo_its_stated_label(out):
    folder = public_data("photos")
    table, reading, spooled = take(folder / "image_list.txt", out)
    assert (reading.found, spooled.bad, spooled.ignored) == ("a list with 47 rows", 0, 0)
    for name, row in records(table).items():
        assert (row["image"], row["label"]) == (
            (folder / name).read_bytes(),
            int(name.split("/")[0]),
        )


def test_the_example_is_whole_in_every_format(source, out):
    count = examples.table.make(source)
    table, _, _ = take(source / "labels.csv", out, label="breed", split_column="subset")
    assert table.schema.classes == examples.table.BREEDS
    assert records(table)["images/005.jpg"] == {
        "split": "val",
        "image": jpeg(5),
        "label": 2,
        "age": 5,
    }
    train = {f"images/{n:03d}.jpg": (jpeg(n), n % 3) for n in range(count) if n % 5}
    making.assert_whole(table, out, train)


CLEAN = (
    'file,label,score,caption\na.jpg,café,0.5,"x, y"\n'
    'b.jpg,dog,1234.25,"two\nlines"\nc.jpg,dog,2,z\n'
)
SEMI = (
    "file;label;score;caption\na.jpg;café;0,5;x, y\n"
    'b.jpg;dog;1.234,25;"two\nlines"\nc.jpg;dog;2;z\n'
)
TABS = CLEAN.replace(",", "\t").replace("x\t y", "x, y")
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": TABS.encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-be"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": SEMI,
    "sep": "sep=;\n" + SEMI,
    "titles": "My pets,,,\nName,Ann\nExported,2024\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\nb.jpg", "\n\n , ,,\nb.jpg") + ",,,\n\n",
    "empty columns": "".join(
        f",{line},,\n" for line in CLEAN.replace("o\nl", "o~l").splitlines()
    ).replace("~", "\n"),
    "spaces": CLEAN.replace(",dog,", " , dog , ").replace('y"', 'y" ').replace(',"', ', "'),
    "header case": CLEAN.replace("file,label,score", "File, LABEL ,Score"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "units and totals": CLEAN.replace("caption\n", "caption\n,,(kg),\n") + "Total,,1236.75,\n",
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_is_the_same_however_it_was_saved(read, how):
    assert read(SAVED[how]) == {
        "a.jpg": {"label": 0, "score": 0.5, "caption": "x, y"},
        "b.jpg": {"label": 1, "score": 1234.25, "caption": "two\nlines"},
        "c.jpg": {"label": 1, "score": 2.0, "caption": "z"},
    }
    assert read.classes == ("café", "dog")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["é", "Müller", "€", "caffè", "ÿ"])
def test_a_tiny_list_with_one_accent_keeps_it(read, name, encoding):
    read(f"a.jpg,{name}".encode(encoding), header=False)
    assert read.classes == (name,)
    assert ("read as Windows-1252" in read.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-be"])
@pytest.mark.parametrize("offset", [2**16 - 1, 2**17 - 1, 2**17, 3_000_000])
def test_the_only_accent_of_a_large_file_is_found_wherever_it_lies(source, encoding, offset):
    content = ("a.jpg,dog\n" * 300_000)[:offset] + "é\n" + "a.jpg,dog\n" * (offset % 2 * 20_000)
    (source / "l.csv").write_bytes(content.encode(encoding))
    assert "".join(text_file.open_text(source / "l.csv", "a list").lines()) == content


def test_memory_does_not_grow_with_a_file_whose_accent_comes_last(source):
    (source / "small.csv").write_bytes(b"a.jpg,caf\xe9\n")
    (source / "large.csv").write_bytes(b"a.jpg,dog\n" * 4_000_000 + b"a.jpg,caf\xe9\n")
    text_file.open_text(source / "small.csv", "a list")  # which loads the library's models
    tracemalloc.start()
    encoding = text_file.open_text(source / "large.csv", "a list").encoding
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert encoding == "cp1252" and peak < 10_000_000


def test_a_long_text_with_no_ascii_is_utf_8_wherever_a_sample_of_it_ends(source):
    for start in ("", "a", "ab"):
        (source / "l.csv").write_bytes((content := start + "猫" * 100_000).encode())
        assert [*text_file.open_text(source / "l.csv", "a list").lines()] == [content]


def test_plain_ascii_gets_no_note_about_its_encoding(read):
    assert len(read("file,label\na.jpg,cat\n")) == 1 and "1252" not in read.notes


def test_a_json_array_may_hold_what_python_writes(read):
    rows = [{"id": "a", "label": 1, "x": float("inf"), "n": 10**30, "more": ["\udcff"]}]
    [row] = read(json.dumps(rows), "l.json").values()
    assert (row["x"], row["n"], json.loads(row["more"])) == (np.inf, str(10**30), ["\udcff"])


ROWS = [{"image": name, "label": n} for name, n in zip(ABC, (3, -1, 16777217), strict=True)]
FORMS = {
    "list.txt": "a.jpg 3\r\n# a comment\n./b.jpg\t-1 \n\nc.jpg  16777217",
    "named.txt": "path label\na.jpg 3\nb.jpg -1\nc.jpg 16777217\n",
    "ids.txt": "a 3\nb -1\nc 16777217\n",
    "commas.txt": "a.jpg,3\nb.jpg,-1\nc.jpg,16777217\n",
    "list.lst": "0\t3.000000\ta.jpg\n7\t-1.000000\tb.jpg\n2\t16777217.000000\tc.jpg\n",
    "bare.csv": "a,3.0\nb,-1.0\nc,16777217.0\n",
    "list.tsv": "label\tpath\n3\ta.jpg\n-1\tb.jpg\n16777217\tc.jpg\n",
    "list.jsonl": "\n".join(map(json.dumps, ROWS)),
    "lines.json": "\n".join(map(json.dumps, ROWS)),
    "list.json": json.dumps(ROWS, indent=1),
    "around.json": json.dumps({"version": 1, "data": ROWS}, indent=1),
    "keys.json": json.dumps({row["image"]: str(row["label"]) for row in ROWS}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_list_keeps_the_stated_integers(read, name):
    assert column(read(FORMS[name], name), "label") == [3, -1, 16777217]
    assert read.classes == ()


def test_paths_in_a_list_may_have_spaces_and_no_label(read, source):
    write_files(source, ["my photo 2.jpg", "x.jpg 1.jpg"])
    assert read("my photo 2.jpg 5\na.jpg\nx.jpg 1.jpg 6\n", "l.txt") == {
        "my photo 2.jpg": {"label": 5},
        "a.jpg": {},
        "x.jpg 1.jpg": {"label": 6},
    }
    assert read("my photo 2.jpg\na.jpg\n", "l.txt") == {"my photo 2.jpg": {}, "a.jpg": {}}
    assert column(read("a.jpg sea lion\nb.jpg cat\n", "l.txt"), "label") == [1, 0]


@pytest.mark.parametrize(
    ("cells", "labels", "classes"),
    [
        (("None", "NA", "cat"), [1, 0, 2], ("NA", "None", "cat")),
        (("007", "7", "1e5"), [0, 2, 1], ("007", "1e5", "7")),
        (("0.5", "2", "-1e-3"), [0.5, 2.0, -0.001], ()),
        (("10", "NA", "2"), [10, None, 2], ()),
        (("b", "", "a"), [1, None, 0], ("a", "b")),
    ],
)
def test_labels_are_numbers_only_where_all_are(read, cells, labels, classes):
    rows = read("file,label\n" + "".join(f"{n},{c}\n" for n, c in zip(ABC, cells, strict=True)))
    assert (column(rows, "label"), read.classes) == (labels, classes)


@pytest.mark.parametrize(
    ("name", "content", "options", "classes"),
    [
        ("l.txt", "a.jpg 0 2\nb.jpg 1\nc.jpg\n", {}, ""),
        ("l.lst", "0\t0.000000\t2.000000\ta.jpg\n1\t1.000000\tb.jpg\n", {}, ""),
        ("l.csv", "file,labels\na.jpg,x|z\nb.jpg,y\nc.jpg,\n", {}, "xyz"),
        ("l.csv", "file,tags\na.jpg,x z\nb.jpg,y\n", {"multi_label": True}, "xyz"),
        ("l.csv", "file,label\na.jpg,x / z\nb.jpg,y\n", {"label_separator": "/"}, "xyz"),
        ("l.csv", "file,label\na.jpg,x\nb.jpg,y\na.jpg,z\na.jpg,x\n", {"multi_label": True}, "xyz"),
        ("l.csv", "file,label\na.jpg,\"['x', 'z']\"\nb.jpg,['y']\nc.jpg,[]\n", {}, "xyz"),
        ("l.json", '[{"file":"a.jpg","label":["x","z"]},{"file":"b.jpg","label":"y"}]', {}, "xyz"),
    ],
)
def test_several_labels_become_an_array(read, name, content, options, classes):
    rows = read(content, name, **options)
    assert column(rows, "labels") == [[0, 2], [1], []][: len(rows)]
    assert read.classes == tuple(classes)


def test_a_gap_is_no_class_and_shifts_no_label(read):
    rows = read('[{"id": "a", "label": NaN}, {"id": "b", "label": "cat"}]', "l.json")
    assert (column(rows, "label"), read.classes) == ([None, 0], ("cat",))
    np.testing.assert_equal(read("a.jpg 0.5 NA 2\n", "l.txt")["a.jpg"]["labels"], [0.5, np.nan, 2])


def test_a_name_with_a_comma_is_one_class_and_the_note_says_so(read):
    read('file,label\na.jpg,"tench, Tinca tinca"\nb.jpg,cat\n')
    assert read.classes == ("cat", "tench, Tinca tinca")
    assert "label_separator" in read.notes


def test_two_labels_for_one_file_name_both_lines(read):
    with pytest.raises(FeedrateError, match=r'line 2 and .* line 4 give "a.jpg".*multi_label'):
        read("file,label\na.jpg,cat\nb.jpg,cat\n./a,dog\n")


def test_an_exact_repeat_is_listed(read, out):
    assert column(read("file,label\na.jpg,3\nb.jpg,1\na.jpg,3.0\n"), "label") == [3, 1]
    assert skipped(out)["list.csv:4"] == 'a repeat of "list.csv" line 2'


def test_several_rows_for_one_file_lose_nothing(read):
    rows = read("file,caption,x,width\na.jpg,one,1,9\nb.jpg,two,2,8\na.jpg,three,3,9\n")
    assert [*map(json.loads, column(rows, "caption"))] == [["one", "three"], ["two"]]
    assert (column(rows, "x"), column(rows, "width")) == ([[1, 3], [2]], [9, 8])


def test_the_label_column_is_chosen_or_asked_for(read):
    assert column(read("id,breed\na,pug\nb,lab\n"), "label") == [1, 0]
    assert read("id,Breed,age\na,pug,3\n", label="Age") == {"a.jpg": {"label": 3, "breed": "pug"}}
    assert read("id,label\na,pug\n", label="none") == {"a.jpg": {"label_": "pug"}}
    with pytest.raises(FeedrateError, match=r'"fine_label", "coarse_label".*option label'):
        read("id,fine_label,coarse_label\na,1,2\n")
    with pytest.raises(FeedrateError, match='Did you mean "breed"'):
        read("id,breed\na,pug\n", label="bred")


def test_a_column_with_one_word_among_numbers_stays_text(read):
    assert column(read("id,label,n\na,0,1\nb,0,ca. 2\nc,0,3\n"), "n") == ["1", "ca. 2", "3"]
    assert 'line 3 has "ca. 2"' in read.notes
    assert column(read("id;label;n\na;0;1,200\nb;0;3\n"), "n") == ["1,200", "3"]
    assert "fraction or thousands" in read.notes


def test_json_keeps_its_types(read):
    first = {"file": "a.jpg", "zip": "12", "box": [[1, 2]], "m": {"w": 1.5}, "words": []}
    second = {"file": "b.jpg", "zip": "13", "box": [[0.5, 2]], "words": ["x"], "label": 2}
    assert read(f"{json.dumps(first)}\n{json.dumps(second)}", "l.jsonl") == {
        "a.jpg": {"zip": "12", "box": [[1.0, 2.0]], "m/w": 1.5, "words": b"[]"},
        "b.jpg": {"zip": "13", "box": [[0.5, 2.0]], "words": b'["x"]', "label": 2},
    }


def test_a_json_array_is_read_across_the_ends_of_its_chunks(read):
    rows = [{"text": "é]," * (n * 37 % 900 + 1), "label": n} for n in range(150)]
    rows[70]["text"] *= 500
    found = read(json.dumps(rows), "l.json")
    assert {r["label"]: r["text"].decode() for r in found.values()} == {
        row["label"]: row["text"] for row in rows
    }


def test_a_table_of_only_text_is_a_dataset(read):
    assert read("id,text,label\n1,good,pos\n2,bad,neg\n")["list.csv:2"] == {
        "id": 1,
        "text": b"good",
        "label": 1,
    }
    assert len(read("id,x,y\n1,0.5,2\n2,1.5,3\n", path_column="none")) == 2
    assert read("some words\n", "l.txt", path_column="none") == {"l.txt:1": {"text": b"some words"}}


def test_a_tsv_with_bare_quotes_loses_no_row(read):
    rows = read('path\tsentence\na.jpg\t"Hello\nb.jpg\tso\nc.jpg\tshe said"\n', "l.tsv")
    assert column(rows, "sentence") == ['"Hello', "so", 'she said"']


def test_broken_rows_are_bad_and_named(read, out):
    assert [*read("file,caption\na.jpg,x\nb.jpg,x, y\nc.jpg,z\n")] in (ABC[::2], ABC[::-2])
    assert "3 cells for 2 columns" in skipped(out)["list.csv:3"]
    assert len(read('{"file": "a.jpg"}\n{"file": "b.j\n', "l.jsonl")) == 1
    assert "not valid JSON" in skipped(out)["l.jsonl:2"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.csv", jpeg(0), "should be a CSV table, but is a JPEG file"),
        ("l.csv", "<!DOCTYPE html><html>", "but is an HTML page"),
        ("l.csv", "", "but is an empty file"),
        ("l.csv", CLEAN.encode("utf-32"), "but is bytes that start with ff fe 00 00"),
        ("l.csv", CLEAN.encode() * 9000 + CLEAN.encode("cp1252"), "Save it as UTF-8"),
        ("l.json", '[{"id": "a"} {"id": "b"}]', "not valid JSON at item 1"),
        ("l.csv", "file,label\n", "has no rows"),
        ("l.csv", 'file,caption\na.jpg,"x\nb.jpg,y\n', "line 2: a quote is not closed"),
        ("l.csv", 'file,caption\na.jpg,"x\nb.jpg,y"\n', "line 2: a quote is not closed"),
        ("l.csv.gz", gzip.compress(CLEAN.encode())[:-9], "cut short"),
        ("l.parquet", "a,b\n1,2\n", "should be a Parquet file, but is text"),
        ("l.parquet", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("l.jsonl", "a.jpg 1\n", "should be JSON"),
        ("l.json", json.dumps(ROWS)[:-1], "cut short or not valid JSON at item 3"),
        ("l.json", "[" * 100_000, "nested past the limit"),
        ("l.jsonl", '{"a":' * 100_000, "nested past the limit"),
        ("l.csv", "x," * 5000 + "x\n", "limit of 4,096 columns"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_what_is_no_table_is_refused_in_one_line(read, name, content, message):
    with pytest.raises(FeedrateError, match=message) as caught:
        read(content, name)
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)


def test_endless_rows_and_gzip_bombs_are_refused(read, monkeypatch):
    monkeypatch.setattr(text_file, "ROW_CHARACTERS", 200_000)
    monkeypatch.setattr(text_file, "GZIP_ALLOWANCE", 1 << 20)
    for name, content in {
        "l.csv": "x" * 300_000,
        "m.csv": 'a,b\n1,"' + "x\n" * 150_000,
        "l.json": '[{"a": "' + "x" * 600_000,
    }.items():
        with pytest.raises(FeedrateError, match="limit of 200,000 characters"):
            read(content, name)
    with pytest.raises(FeedrateError, match="limit of 300 times its size"):
        read(gzip.compress(b"\n" * 5_000_000), "l.csv.gz")


def test_the_index_that_pandas_writes_does_not_pass_for_the_ids(source, read):
    write_files(source, ["0.jpg", "1.jpg", "2.jpg"])
    rows = read(",frame,label\n0,2,12\n1,1,11\n2,0,10\n")
    assert {name: row["label"] for name, row in rows.items()} == {
        f"{n}.jpg": 10 + n for n in range(3)
    }
    assert column(read(",label\n0,7\n1,8\n2,9\n"), "label") == [7, 8, 9]


def test_the_first_of_some_transcripts_is_no_header(source, read):
    write_files(source, [f"LJ01-000{n}.jpg" for n in range(3)])
    rows = read(
        "".join(f"LJ01-000{n}|It is, say, {'abc'[n]}|it is {'abc'[n]}\n" for n in range(3)),
        label="none",
    )
    assert column(rows, "column_2") == [f"It is, say, {letter}" for letter in "abc"]


def test_labels_that_differ_only_as_text_stay_apart(read):
    assert column(read("path,label\na.jpg,1.1\nb.jpg,1.10\nc.jpg,1.2\n"), "label") == [0, 1, 2]
    assert read.classes == ("1.1", "1.10", "1.2")


def test_numbered_captions_belong_to_their_image(read):
    lines = (f"{name}#{n}\tA picture of {name} seen {n} times\n" for name in ABC for n in range(2))
    rows = read("".join(lines), "tokens.txt")
    assert [len(json.loads(own)) for own in column(rows, "column_2")] == [2, 2, 2]


def test_a_word_among_numbers_renumbers_no_label(read):
    rows = "file,label\na.jpg,10\nb.jpg,2\nc.jpg,unsure\n"
    with pytest.raises(FeedrateError, match=r'line 4.*"unsure".*labels_are_names: true'):
        read(rows)
    assert [read(rows, labels_are_names=True)[name]["label"] for name in ABC] == [0, 1, 2]
    assert read.classes == ("10", "2", "unsure")


def test_a_split_is_the_same_however_its_accent_is_stored(source, out):
    write_files(source, ABC)
    rows = "image,split\na.jpg,\xe9t\xe9\nb.jpg,e\u0301te\u0301\nc.jpg,train\n"
    (source / "list.csv").write_bytes(rows.encode())
    table, _, _ = take(source / "list.csv", out)
    assert column(records(table), "split") == ["\xe9t\xe9", "\xe9t\xe9", "train"]


@pytest.mark.parametrize("unseen", ["\0", "\u200b"])
def test_classes_that_differ_in_an_invisible_character_are_pointed_out(read, unseen):
    read(f"image,label\na.jpg,beagle{unseen}\nb.jpg,beagle\nc.jpg,dachshund\n" + "\n" * 100)
    assert "look alike" in read.notes


@pytest.mark.parametrize(
    ("delimiter", "cell", "said"),
    [
        (",", '"1,200"', "as two labels"),
        (";", "1.200", "as a fraction"),
        (",", '"1,20"', ""),
        (",", "1.200", ""),
        (";", "0.125", ""),
    ],
)
def test_a_label_that_may_have_a_separator_of_thousands_is_pointed_out(read, delimiter, cell, said):
    rows = [("image", "label"), ("a.jpg", "3"), ("b.jpg", cell), ("c.jpg", "4")]
    read("\n".join(map(delimiter.join, rows)))
    assert said in read.notes
    assert ("thousands" in read.notes) == bool(said)
