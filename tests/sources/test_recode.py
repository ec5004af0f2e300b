"""Recoding changes the images, and nothing else."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from feedrate.errors import FeedrateError
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from feedrate.sources.recode import recode
from making import contents, convert, encoded, jpeg, picture, scan, spool, table_of, write_files


def recoded(table, out, images, short_side=None, threads=1):
    return recode(table, images, short_side, out / "recoded", out / "recoded.parquet", threads)


def images_of(table):
    records = table.records(0, len(table))
    return {row.name: Image.open(io.BytesIO(record["image"])) for row, record in records}


@pytest.mark.parametrize(("images", "media"), [("jpeg", "jpeg"), ("png", "png"), ("pixels", "pnm")])
def test_records_stay_and_any_format_takes_the_new_table(source, out, images, media):
    write_files(source, [f"{s}/{c}/{n}.jpg" for s in ("train", "val") for c in "ab" for n in "123"])
    table, _ = scan(source, out)
    new = recoded(table, out, images)
    for column in ("name", "split", "group", "label"):
        assert [*new.column(column)] == [*table.column(column)]
    assert (new.schema.classes, new.schema.main.media) == (table.schema.classes, (media,))
    assert recoded(table, out / "again", images, threads=3).id == new.id != table.id
    for format in ("files", "tar"):
        for name, (data, _) in contents(convert(new, format, out), "val").items():
            found, old = (np.asarray(Image.open(f), int) for f in (io.BytesIO(data), source / name))
            assert np.abs(found - old).mean() <= (4 if images == "jpeg" else 0)


def test_images_come_out_upright_in_8_bit_rgb(out):
    turned = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        turned.append(encoded(picture(orientation), exif=exif))
    deep = encoded(Image.fromarray(np.full((4, 6), 257 * 100, np.uint16)), "PNG")
    clear = encoded(Image.new("RGBA", (6, 4), (1, 2, 3, 0)), "PNG")
    found = images_of(recoded(table_of(out, [*turned, deep, clear]), out, "png"))
    assert all(image.mode == "RGB" and not image.getexif() for image in found.values())
    for n, data in enumerate(turned):
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        np.testing.assert_array_equal(np.asarray(found[f"r{n}"]), np.asarray(upright))
    assert (found["r8"].getpixel((0, 0)), found["r9"].getpixel((0, 0))) == ((100,) * 3, (1, 2, 3))


def test_short_side_shrinks_with_antialiasing_and_never_enlarges(out):
    stripes = encoded(Image.fromarray(np.tile(np.uint8([0, 255]), (60, 30))), "PNG")
    payloads = [jpeg(0, (90, 60)), jpeg(1, (40, 100)), jpeg(2, (500, 10)), stripes]
    found = images_of(recoded(table_of(out, payloads), out, "pixels", short_side=20))
    assert [found[f"r{n}"].size for n in range(4)] == [(30, 20), (20, 50), (500, 10), (20, 20)]
    assert np.abs(np.asarray(found["r3"], int) - 128).max() < 40


def test_other_fields_and_absent_images_are_kept(out):
    schema = Schema((Field("image", "bytes"), Field("mask", "bytes"), Field("note", "text")))
    records = [Incoming("a", {"image": jpeg(0), "mask": b"m"}), Incoming("b", {"note": "n"})]
    new = recoded(spool(records, schema, out / "staging", out / "samples.parquet"), out, "png")
    found = {row.name: record for row, record in new.records(0, 2)}
    assert found["a"].pop("image").startswith(b"\x89PNG")
    assert found == {"a": {"mask": b"m"}, "b": {"note": "n"}}


def test_a_file_that_cannot_be_decoded_is_named_and_nothing_is_left(out):
    table = table_of(out, [jpeg(0), jpeg(1)[:-200], jpeg(2)])
    with pytest.raises(FeedrateError, match='cannot decode "r1"'):
        recoded(table, out / "new", "jpeg", threads=2)
    assert not [path for path in (out / "new").rglob("*") if path.is_file()]
