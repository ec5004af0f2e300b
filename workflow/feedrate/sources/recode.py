"""Decodes a table's images or videos and stores them anew, upright and in 8 bits, for a variant."""

import io
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedrate.console import Progress
from feedrate.durable import checksum, storing
from feedrate.errors import FeedrateError, Unsupported, describe, quoted, unknown
from feedrate.media.decoding import upright
from feedrate.media.video_encoding import to_h264
from feedrate.records.fields import Record
from feedrate.records.table import Origin, Row, Table, write_table
from feedrate.sequences import in_order
from feedrate.sources.reading import IMAGE, VIDEO

# The media type of each choice, and how Pillow writes it.
_ENCODINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "jpeg": ("jpeg", {"format": "JPEG", "quality": 90}),
    "png": ("png", {"format": "PNG"}),
    "pixels": ("pnm", {"format": "PPM"}),
}
_STAGING = "recoded.bin"

Pair = tuple[Row, Record]


def recode(
    table: Table,
    images: str,
    short_side: int | None,
    staging: Path,
    table_path: Path,
    threads: int = 1,
    keyframe_interval: int | None = None,
) -> Table:
    """The same records in the same order, with their payloads in a file under `staging`.

    With `keyframe_interval`, it encodes the videos, and not the images.
    """
    name = VIDEO if keyframe_interval else IMAGE
    if name == IMAGE and images not in _ENCODINGS:
        raise FeedrateError(unknown("kind of images", images, _ENCODINGS))
    if short_side is not None and short_side < 1:
        raise FeedrateError(f"short_side is {short_side}, but it must be at least 1.")
    if not any(f.name == name and f.kind == "bytes" for f in table.schema.fields):
        raise Unsupported(f"the records have no {name} to store anew")
    if table.schema.content and short_side:
        raise Unsupported("short_side would part the images from their boxes, depth or flow")
    if reason := next((f.no_rgb for f in table.schema.fields if f.name == name), ""):
        raise Unsupported(f"{reason}. Remove the variants with the option images.")
    media = _ENCODINGS[images][0] if name == IMAGE else "mp4"

    def encode(data: bytes) -> bytes:
        if keyframe_interval:
            return to_h264(data, short_side, keyframe_interval)
        return encode_pixels(upright(data)[0], images, short_side)

    def recoded(pair: Pair) -> Pair:
        row, record = pair
        if name not in record:
            return pair
        try:
            return row, record | {name: encode(record[name])}
        except (ImportError, MemoryError):  # no fault of this file
            raise
        except Exception as error:
            raise FeedrateError(
                f"cannot decode {quoted(row.name)} and store it as {images}: {describe(error)}. "
                "Repair or remove the file."
            ) from error

    fields = (
        replace(f, media=(media,), adjusted=()) if f.name == name else f
        for f in table.schema.fields
    )
    progress = Progress(f"recoding as {images}", len(table))
    with (
        closing(in_order(recoded, table.records(0, len(table)), threads)) as pairs,
        closing(_staged(pairs, name, media, staging, progress)) as rows,
    ):
        write_table(table_path, replace(table.schema, fields=tuple(fields)), rows, like=table)
    return Table(table_path, staging)


def encode_pixels(pixels: Any, images: str, short_side: int | None = None) -> bytes:
    import numpy as np
    from PIL import Image

    # A new image, so that no EXIF or colour profile of the old one is saved with it.
    image = Image.fromarray(np.ascontiguousarray(pixels))
    if short_side and (shortest := min(image.size)) > short_side:
        width, height = (round(side * short_side / shortest) for side in image.size)
        image = image.resize((width, height), Image.Resampling.BICUBIC)
    file = io.BytesIO()
    image.save(file, **_ENCODINGS[images][1])
    return file.getvalue()


def _staged(
    pairs: Iterator[Pair], field: str, media: str, staging: Path, progress: Progress
) -> Generator[Row, None, None]:
    """The file is in place once the last row is taken, and so before the table that names it."""
    path = os.fsencode(_STAGING)
    with storing(staging, _STAGING) as sink:
        for row, record in pairs:
            values = dict(row.values)
            for name, old in row.values.items():
                if isinstance(old, Origin):
                    data, kind = record[name], media if name == field else old.media
                    values[name] = Origin(path, sink.offset, len(data), checksum(data), kind)
                    sink.write(data)
            yield row._replace(values=values)
            progress.advance()
