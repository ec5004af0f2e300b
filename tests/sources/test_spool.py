import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

import feedrate
from feedrate import limits
from feedrate.errors import FeedrateError
from feedrate.sources import dependencies
from feedrate.sources.reading import Blob, Incoming, Part, Reading
from making import (
    class_folders,
    convert,
    encoded,
    jpeg,
    records,
    scan,
    scan_records,
    skipped,
    take,
    write_files,
)


def spooled(items, out, reading=None, **how):
    where = (out / "work", out / "samples.parquet", out / "skipped.csv")
    return scan_records(items, reading or Reading(out), *where, **how)


def test_a_folder_has_the_same_order_and_subset_by_either_scan(source, tmp_path):
    class_folders(source, 40)
    plain, _ = scan(source, tmp_path / "plain", seed=3, limit=17)
    assert take(source, tmp_path / "spooled", seed=3, limit=17)[0].id == plain.id


def test_limit_reads_few_records_and_keeps_the_numbers_of_classes(out):
    read = []

    def record(n):
        return Incoming(str(n), {"x": lambda: read.append(n) or b"x", "label": f"c{n:04d}"})

    done = spooled(map(record, range(5000)), out, limit=10)
    assert (len(done.table), done.left_out, len(skipped(out))) == (10, 4990, 4990)
    assert len(read) < 1000
    assert all(record["label"] == int(name) for name, record in records(done.table).items())


def test_a_bad_record_gives_its_place_in_the_subset_to_the_next(out):
    items = (Incoming(str(n), {"image": Blob(jpeg(n) * (n % 3 > 0), "image")}) for n in range(24))
    done = spooled(items, out, limit=12)
    assert len(done.table) == 12 and done.bad and done.bad + done.left_out == 12


def test_memory_does_not_grow_with_the_bytes(out):
    tracemalloc.start()
    done = spooled((Incoming(str(n), {"x": bytes(10**6)}) for n in range(60)), out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert done.table.bytes == 60 * 10**6 and peak < 15e6


def test_a_change_to_any_file_that_was_read_is_seen(source, out):
    class_folders(source, 3)
    watch = dependencies.Watch(out / "watch")
    items = (Incoming(p.name, {"x": Blob(Part(str(p)))}) for p in sorted(source.glob("*/*")))
    spooled(items, out, Reading(source, watch=watch))
    assert dependencies.unchanged(out / "watch", count := watch.close())
    (source / "class1/0001.jpg").write_bytes(b"other")
    assert not dependencies.unchanged(out / "watch", count)


def png_header(width, height):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(99)))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("options", [None, {"files": "*"}])
def test_what_is_past_a_limit_is_refused_by_name_before_it_is_read(source, out, options):
    data, deep = jpeg(0), "d/" * (limits.NESTING + 1)
    at = data.index(b"\xff\xc0") + 5
    vast = data[:at] + struct.pack(">HH", 60_000, 60_000) + data[at + 4 :]
    files = {"wide.png": png_header(30_000, 20_000), "wider.png": png_header(10**6, 10**6)}
    write_files(source, files | {"vast.jpg": vast, "good.jpg": data, f"{deep}a.jpg": data})
    with open(source / "long.jpg", "wb") as file:
        file.truncate(3 * 10**9)
    tracemalloc.start()
    how = {"max_bad_percent": 100, **(options or {})}
    table = (take(source, out, "folder", **how) if options else scan(source, out, **how))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    reasons = skipped(out)
    assert len(table) == 1 and peak < 50e6
    assert all("limit of 500,000,000 pixels" in reasons[name] for name in (*files, "vast.jpg"))
    assert reasons["long.jpg"] == "3.0 GB, past the limit of 2.0 GB for a sample"
    assert reasons[deep[:-1]] == "nested past the limit of 100 levels"


def test_an_image_past_pillows_own_limit_is_stored_and_loaded(source, out, monkeypatch):
    write_files(source, {"large.png": encoded(Image.new("L", (600, 600), 90), "PNG")})
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    folder = convert(scan(source, out)[0], "tar", out)
    Image.MAX_IMAGE_PIXELS = 1000
    (batch,) = feedrate.Loader(folder)
    assert np.unique(batch["image"]).tolist() == [90]


def test_json_nested_too_deep_is_refused_by_name(source):
    (source / "a.json").write_text("[" * 10**5)
    with pytest.raises(FeedrateError, match=r'a\.json" is nested past the limit'):
        limits.load_json(source / "a.json")
