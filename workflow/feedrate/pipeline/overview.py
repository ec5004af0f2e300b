"""The dataset at a glance, for the report: sizes, classes, and thumbnails of a few records.

No step holds more than 16 bytes a record.
"""

import base64
import io
import math
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate import limits
from feedrate.bench.cells import measured_split
from feedrate.media import jpeg, orientation
from feedrate.media.decoding import open_image, to_rgb
from feedrate.media.images import media_of
from feedrate.records.fields import CLIPS, IMAGE_MEDIA, LABEL, Field, Schema
from feedrate.records.roles import COLOUR, role_of
from feedrate.records.table import ROW_GROUP, Table
from feedrate.sequences import in_order
from feedrate.sources.scan.duplicates import duplicates, stored_bytes
from feedrate.storage import concurrency
from feedrate.workloads import modalities
from feedrate.workloads.recipes import input_of

_BINS, _LARGEST_CLASSES = 24, 30
_MEASURED, _SHOWN, _SIDE = 64, 24, 112
_CANDIDATES = 1024
# Each of these takes a second or two, and a picture past the second would take too much memory.
_BYTES_READ, _PIXELS_DECODED = 128_000_000, 50_000_000
_JPEG_SAVING = 8  # from decoding at a reduced scale
_LEAST_SIDE, _MOST_ASPECT = 8, 4  # for an array to pass as a picture

Size = tuple[int, int]


def overview(table: Table) -> dict[str, Any]:
    counted = {"sizes": _sizes(table), "classes": _classes(table)}
    return counted | _contact_sheet(table) | {"duplicates": duplicates(table)}


def _sizes(table: Table) -> dict[str, Any]:
    """A bin holds its lower edge, and not its upper one."""
    sizes, done = np.empty(len(table), np.int64), 0
    payloads = table.schema.payloads
    for block in table.blocks(columns=["group", *(f"{field.key}.size" for field in payloads)]):
        sizes[done : done + len(block)] = stored_bytes(block, payloads)
        done += len(block)
    sizes.sort()
    smallest, largest = int(sizes[0]), int(sizes[-1])
    inner = np.rint(np.geomspace(max(smallest, 1), largest + 1, _BINS + 1)[1:-1])
    edges = sorted({smallest, *map(int, inner), largest + 1})
    return {
        "edges": edges,
        "counts": np.diff(sizes.searchsorted(edges)).tolist(),
        "smallest": smallest,
        "median": int(sizes[(done - 1) // 2] + sizes[done // 2]) // 2,
        "largest": largest,
    }


def _sorted_labels(table: Table, key: str) -> NDArray[np.int64]:
    labels, done = np.empty(len(table), np.int64), 0
    for block in table.blocks(columns=[key]):
        known = block[key].drop_null().to_numpy()
        labels[done : done + len(known)] = known
        done += len(known)
    labels[:done].sort()
    return labels[:done]


def _classes(table: Table) -> dict[str, Any] | None:
    """Of those that have records. A piece at a time, as every record may have its own label."""
    if not (field := table.schema.label) or not len(labels := _sorted_labels(table, field.key)):
        return None
    largest: list[tuple[int, int]] = []
    smallest: list[tuple[int, int]] = []
    total = start = 0
    while start < len(labels):
        values = np.unique(labels[start : start + ROW_GROUP])
        ends = labels.searchsorted(values, "right")
        counts = np.diff(ends, prepend=start)
        falling = np.argsort(-counts, kind="stable")
        largest += [(int(values[n]), int(counts[n])) for n in falling[:_LARGEST_CLASSES]]
        largest = sorted(largest, key=lambda pair: -pair[1])[:_LARGEST_CLASSES]
        smallest.append((int(values[falling[-1]]), int(counts[falling[-1]])))
        total, start = total + len(values), int(ends[-1])
    label, count = min(reversed(smallest), key=lambda pair: pair[1])
    return {
        "total": total,
        "largest": [[_class_name(table.schema, value), size] for value, size in largest],
        "smallest": [_class_name(table.schema, label), count],
        "unlabelled": len(table) - len(labels),
    }


class _Pick(NamedTuple):
    number: int
    name: str
    label: int | None


def _class_name(schema: Schema, label: int) -> str:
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
    """From the start of the measured split, as that is shuffled. Classes or videos take turns."""
    name = measured_split({split.name: split.stop - split.start for split in table.splits})
    split = next(split for split in table.splits if split.name == name)
    is_clips, label = table.schema.content == CLIPS, table.schema.label
    stop = min(split.stop, split.start + (ROW_GROUP if is_clips else _CANDIDATES))
    columns = ["name", "group", f"{field.key}.size", *([LABEL] if label else [])]
    rows = (row for block in table.blocks(split.start, stop, columns) for row in block.to_pylist())
    seen: Counter[int | None] = Counter()
    candidates = []
    for number, row in enumerate(rows, split.start):
        if size := row[f"{field.key}.size"]:
            seen[kind := row["group"] if is_clips else row.get(LABEL)] += 1
            candidates.append((seen[kind], _Pick(number, row["name"], row.get(LABEL)), size))
    picks, left = list[_Pick](), _BYTES_READ
    for _, pick, size in sorted(candidates):
        if size <= left and len(picks) < _MEASURED:
            picks.append(pick)
            left -= size
    return picks


def _read(table: Table, field: Field, pick: _Pick) -> bytes:
    with suppress(Exception):  # conversion reads it again, and says what is wrong
        [(_, record)] = table.records(pick.number, pick.number + 1, [field])
        return record[field.name]
    return b""


def _is_raw_array(field: Field, data: bytes) -> bool:
    return field.kind == "array" or not media_of(data)


def _dimensions(field: Field, data: bytes) -> Size:
    if _is_raw_array(field, data):
        return modalities.colours(input_of(field), data).size
    with Image.open(io.BytesIO(data)) as image:
        return orientation.from_exif(image.info.get("exif")).upright_size(*image.size)


def _thumbnail(field: Field, data: bytes) -> str:
    if _is_raw_array(field, data):
        image, turn = modalities.colours(input_of(field), data), orientation.UPRIGHT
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


def _size_summary(sizes: list[Size]) -> dict[str, Any] | None:
    """All three are by area, so each is the size of a picture that exists."""
    if not sizes:
        return None
    sizes = sorted(sizes, key=math.prod)
    named = {"median": sizes[len(sizes) // 2], "smallest": sizes[0], "largest": sizes[-1]}
    return {"sampled": len(sizes)} | {name: [*size] for name, size in named.items()}


def _contact_sheet(table: Table) -> dict[str, Any]:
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
                label = None if pick.label is None else _class_name(schema, pick.label)
                picture = _thumbnail(field, data)
                thumbnails.append({"name": pick.name, "label": label, "jpeg": picture})
    return {"dimensions": _size_summary(sizes), "thumbnails": thumbnails}
