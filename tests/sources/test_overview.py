import base64
import io
import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import contents
import making
from feedrate.durable import checksum
from feedrate.pipeline.overview import overview
from feedrate.records.fields import Field, Schema
from feedrate.records.table import Origin, Row, Table, write_table
from feedrate.sources.reading import Incoming


def of_folder(source, out, files):
    making.write_files(source, files)
    return overview(making.scan(source, out)[0])


def of_values(out, values):
    records = [Incoming(f"r{n}", own) for n, own in enumerate(values)]
    return overview(making.spool(records, None, out / "staging", out / "samples.parquet"))


def shown(thumbnail):
    return Image.open(io.BytesIO(base64.b64decode(thumbnail["jpeg"])))


def test_every_record_is_counted_by_size_and_class_and_rare_classes_are_shown(source, out):
    names = [f"common/{n}.jpg" for n in range(70)] + ["rare/a.jpg", "<b>/a.jpg", "<b>/b.jpg"]
    files = {name: making.jpeg(n).ljust(3000 + n**2, b"\0") for n, name in enumerate(names)}
    found = json.loads(json.dumps(of_folder(source, out, files)))
    sizes, lengths = found["sizes"], sorted(map(len, files.values()))
    assert [sizes[key] for key in ("smallest", "median", "largest")] == lengths[::36]
    assert sizes["counts"] == np.histogram(lengths, sizes["edges"])[0].tolist()
    assert (len(sizes["counts"]), sum(sizes["counts"])) == (24, 73)
    largest = [["common", 70], ["<b>", 2], ["rare", 1]]
    assert found["classes"] == {
        "total": 3,
        "largest": largest,
        "smallest": ["rare", 1],
        "unlabelled": 0,
    }
    assert (found["dimensions"]["sampled"], len(found["thumbnails"])) == (64, 24)
    assert {one["label"] for one in found["thumbnails"][:3]} == {"common", "rare", "<b>"}
    assert found["duplicates"]["groups"] == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_thumbnails_are_small_and_upright(source, out, kind):
    lying, exif = Image.new("RGB", (600, 300)), Image.Exif()
    lying.paste("red", (0, 0, 300, 300))
    exif[0x0112] = 6
    found = of_folder(source, out, {"a.jpg": making.encoded(lying, kind, exif=exif)})
    picture = shown(found["thumbnails"][0])
    assert (picture.size, found["dimensions"]["median"]) == ((56, 112), [300, 600])
    assert picture.getpixel((28, 10))[0] > 200 > 50 > picture.getpixel((28, 100))[0]


def test_duplicates_across_splits_come_first_and_name_both(source, out):
    files = {f"train/a/leak{n}.jpg": making.jpeg(0) for n in range(6)}
    files |= {"val/a/leak.jpg": making.jpeg(0), "val/b/alone.jpg": making.jpeg(1)}
    files |= {"train/a/torn.jpg": making.jpeg(2), "train/b/torn.jpg": making.jpeg(2)}
    files |= {f"train/b/{n}{c}.jpg": making.jpeg(3 + n) for n in range(12) for c in "xy"}
    found = of_folder(source, out, files)["duplicates"]
    leak, torn, *rest = found.pop("examples")
    assert found == {"groups": 14, "extra": 19, "across_splits": 1, "other_labels": 1}
    assert (len(leak), len(rest), "val/a/leak.jpg" in leak) == (4, 8, True)
    assert sorted(torn) == ["train/a/torn.jpg", "train/b/torn.jpg"]


def test_only_whole_records_of_some_size_are_duplicates(out):
    one, other = b"1" * 200, b"2" * 200
    values = [{"a": b""}, {"a": b"short"}] * 2 + [{"a": one, "b": other}, {"a": other, "b": one}]
    values += [{"a": one}, {"b": one}, {"a": one, "b": one, "label": 3}, {"a": one, "b": one}]
    found = of_values(out, values)
    assert sorted(*found["duplicates"]["examples"]) == ["r8", "r9"]
    assert found["duplicates"]["other_labels"] == 0
    assert (found["classes"]["largest"], found["classes"]["unlabelled"]) == ([["3", 1]], 9)
    assert (found["sizes"]["edges"][0], sum(found["sizes"]["counts"])) == (0, 10)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "size"),
    [
        ("x", (28, 20), "u1", (20, 28)),
        ("image", (32, 16, 3), "u1", (16, 32)),
        ("data", (3, 32, 16), "u1", (16, 32)),
        ("x", (28, 28), "f4", None),
        ("x", (784,), "u1", None),
        ("x", (300, 9), "u1", None),
        ("mask", (28, 28), "u1", None),
    ],
)
def test_arrays_are_shown_if_they_plainly_are_pictures(out, name, shape, dtype, size):
    found = of_values(out, [{name: np.full(shape, n, dtype)} for n in range(2)])
    assert [shown(one).size for one in found["thumbnails"]] == [size] * 2 * bool(size)
    assert (found["sizes"]["counts"], found["classes"]) == ([2], None)


@pytest.mark.parametrize("content", ["coco", "clips", "few images", "few sounds"])
def test_every_content_has_an_overview(tmp_path, content):
    table = contents.table_of(content, tmp_path)
    found = overview(table)
    assert sum(found["sizes"]["counts"]) == len(table)
    assert bool(found["thumbnails"]) == bool(found["dimensions"]) == (content != "few sounds")


def test_pictures_that_are_broken_gone_or_huge_are_left_out(source, out, monkeypatch):
    huge = making.encoded(Image.new("L", (2000, 1000)), "PNG")
    making.write_files(
        source, {"ok.jpg": making.jpeg(0), "gone.jpg": making.jpeg(1), "z.png": huge}
    )
    table, _ = making.scan(source, out)
    (source / "gone.jpg").unlink()
    monkeypatch.setattr("feedrate.pipeline.overview._PIXELS_DECODED", 1_000_000)
    found = overview(table)
    assert [one["name"] for one in found["thumbnails"]] == ["ok.jpg"]
    assert found["dimensions"]["largest"] == [2000, 1000]
    broken = making.table_of(out / "broken", [b"\xff\xd8\xff no more", making.jpeg(0)])
    assert [one["name"] for one in overview(broken)["thumbnails"]] == ["r1"]


def test_memory_stays_small_when_all_is_doubled_and_every_label_differs(tmp_path):
    count, schema = 60_000, Schema((Field("blob", "bytes"), Field("label", "int")))

    def row(n):
        blob = Origin(b"", 0, 500, checksum(b"%d" % (n % (count // 2))), "")
        return Row(str(n), "train" if n < 50_000 else "val", n, {"blob": blob, "label": n})

    write_table(tmp_path / "table", schema, map(row, range(count)))
    table = Table(tmp_path / "table", tmp_path)
    found = overview(table)
    tracemalloc.start()
    overview(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * count + 700_000  # and a row group
    assert (found["classes"]["total"], len(found["classes"]["largest"])) == (count, 30)
    assert [*found["duplicates"].values()][:4] == [30_000, 30_000, 10_000, 30_000]
