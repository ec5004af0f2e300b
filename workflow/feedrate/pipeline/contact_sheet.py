"""Thumbnails and dimensions of a few records. The stored order is a shuffle, so any will do."""

import base64
import io
import math
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from feedrate import jpeg, limits
from feedrate.bench.cells import measured_split
from feedrate.records.fields import CLIPS, IMAGE_MEDIA, LABEL, Field, Schema
from feedrate.records.table import ROW_GROUP, Table
from feedrate.sequences import in_order
from feedrate.sources.images import media_of
from feedrate.storage import concurrency
from feedrate.workloads import modalities, orientation
from feedrate.workloads.opening import open_image, to_rgb
from feedrate.workloads.subjects import COLOUR, role_of

_MEASURED, _SHOWN, _SIDE = 64, 24, 112
_CANDIDATES = 1024
# Each of these takes a second or two, and a picture past the second would take too much memory.
_BYTES_READ, _PIXELS_DECODED = 128_000_000, 50_000_000
_JPEG_SAVING = 8  # from decoding at a reduced scale
_LEAST_SIDE, _MOST_ASPECT = 8, 4  # for an array to pass as a picture

Size = tuple[int, int]


class _Pick(NamedTuple):
    number: int
    name: str
    label: int | None


def class_name(schema: Schema, label: int) -> str:
    return (schema.classes[label] if 0 <= label < len(schema.classes) else "") or str(label)


def _is_picture(field: Field, schema: Schema) -> bool:
    role = role_of(field)
    if schema.content == CLIPS:
        return role == COLOUR
    if field.kind == "bytes":
        return bool({*field.media} & {*IMAGE_MEDIA})
    if field.shape is None:
        return role == COLOUR
    shape = field.shape[::-1] if modalities.channels_first(field.shape) else field.shape
    if field.dtype != "uint8" or len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)):
        return False
    short, long = sorted(shape[:2])
    return role in (COLOUR, None) and short >= _LEAST_SIDE and long <= _MOST_ASPECT * short


def _picks(table: Table, field: Field) -> list[_Pick]:
    """From the start of the measured split: each class or video takes its turn."""
    name = measured_split({split.name: split.stop - split.start for split in table.splits})
    split = next(split for split in table.splits if split.name == name)
    is_clips, label = table.schema.content == CLIPS, table.schema.label
    stop = min(split.stop, split.start + (ROW_GROUP if is_clips else _CANDIDATES))
    columns = ["name", "group", f"{field.key}.size", *([LABEL] if label else [])]
    rows = (row for block in table.blocks(split.start, stop, columns) for row in block.to_pylist())
    seen: Counter[int | None] = Counter()
    turns = []
    for number, row in enumerate(rows, split.start):
        if size := row[f"{field.key}.size"]:
            seen[kind := row["group"] if is_clips else row.get(LABEL)] += 1
            turns.append((seen[kind], _Pick(number, row["name"], row.get(LABEL)), size))
    picks, left = list[_Pick](), _BYTES_READ
    for _, pick, size in sorted(turns):
        if size <= left and len(picks) < _MEASURED:
            picks.append(pick)
            left -= size
    return picks


def _read(table: Table, field: Field, pick: _Pick) -> bytes:
    with suppress(Exception):  # conversion reads it again, and says what is wrong
        [(_, record)] = table.records(pick.number, pick.number + 1, [field])
        return record[field.name]
    return b""


def _is_array(field: Field, data: bytes) -> bool:
    return field.kind == "array" or not media_of(data)


def _dimensions(field: Field, data: bytes) -> Size:
    if _is_array(field, data):
        return modalities.colours(field, data).size
    with Image.open(io.BytesIO(data)) as image:
        return orientation.from_exif(image.info.get("exif")).upright_size(*image.size)


def _thumbnail(field: Field, data: bytes) -> str:
    if _is_array(field, data):
        image, turn = modalities.colours(field, data), orientation.UPRIGHT
    else:
        image, turn = open_image(data)
        if jpeg.read_header(data).scalable:
            image.draft("RGB", (_SIDE, _SIDE))
    image = to_rgb(image)
    image.thumbnail((_SIDE, _SIDE))
    file = io.BytesIO()
    upright = Image.fromarray(np.ascontiguousarray(turn.apply(np.asarray(image))))
    upright.save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()


def _summed_up(sizes: list[Size]) -> dict[str, Any] | None:
    """All three are by area, so each is the size of a picture that exists."""
    if not sizes:
        return None
    sizes = sorted(sizes, key=math.prod)
    named = {"median": sizes[len(sizes) // 2], "smallest": sizes[0], "largest": sizes[-1]}
    return {"sampled": len(sizes)} | {name: [*size] for name, size in named.items()}


def contact_sheet(table: Table) -> dict[str, Any]:
    """A picture that cannot be read or shown, or would take too long, is left out."""
    schema = table.schema
    fields = [field for field in schema.payloads if _is_picture(field, schema)]
    if not fields or not table.root:
        return {"dimensions": None, "thumbnails": []}
    field = min(fields, key=lambda f: (f.name != "image", role_of(f) != COLOUR))
    picks = _picks(table, field)
    payloads = in_order(lambda pick: _read(table, field, pick), picks, concurrency(table.root))
    sizes: list[Size] = []
    thumbnails: list[dict[str, Any]] = []
    left = _PIXELS_DECODED
    limits.let_pillow_open_them()
    for pick, data in zip(picks, payloads, strict=True):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            sizes.append(size := _dimensions(field, data))
            cost = math.prod(size) // (_JPEG_SAVING if jpeg.read_header(data).scalable else 1)
            if len(thumbnails) < _SHOWN and cost <= left:
                left -= cost
                label = None if pick.label is None else class_name(schema, pick.label)
                picture = _thumbnail(field, data)
                thumbnails.append({"name": pick.name, "label": label, "jpeg": picture})
    return {"dimensions": _summed_up(sizes), "thumbnails": thumbnails}
