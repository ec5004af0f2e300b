"""A COCO file for each split of loose files, as DALI's `readers.coco` takes it."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedrate.durable import Sink, StoredFile, storing
from feedrate.formats.spec import WritePlan
from feedrate.records.fields import DETECTION, Field, Schema, safe_key
from feedrate.records.table import Split


class _Inexact(Exception):
    """DALI would give other values than ours."""


def coco_name(split: str) -> str:
    return f"{safe_key(split)}.coco.json"


def applies(schema: Schema) -> bool:
    """A transform may have changed the fields."""
    kinds = {field.name: field.kind for field in schema.fields if not field.optional}
    wanted = {"image": "bytes", "boxes": "array", "classes": "array"}
    return schema.content == DETECTION and wanted.items() <= kinds.items()


def write(plan: WritePlan, split: Split, names: Iterable[str]) -> list[StoredFile]:
    """`names` are those of the split's images. No file is better than one that misleads."""
    seen: set[int] = set()
    try:
        with storing(plan.folder, coco_name(split.name)) as sink:
            _list(sink, '{"images"', _images(names))
            _list(sink, ',"annotations"', _annotations(plan, split, seen))
            _list(sink, ',"categories"', _categories(plan.table.schema.classes, seen))
            sink.write(b"}\n")
    except _Inexact:
        return []
    return [sink.stored]


def _list(sink: Sink, start: str, items: Iterable[dict[str, Any]]) -> None:
    sink.write(f"{start}:[".encode())
    encode = json.JSONEncoder(separators=(",", ":")).encode
    for position, item in enumerate(items):
        sink.write((f",\n{encode(item)}" if position else encode(item)).encode())
    sink.write(b"]")


def _images(names: Iterable[str]) -> Iterator[dict[str, Any]]:
    for position, name in enumerate(names):
        if name.encode(errors="replace").decode() != name:  # JSON holds only Unicode
            raise _Inexact
        yield {"id": position, "file_name": name}


def _annotations(plan: WritePlan, split: Split, seen: set[int]) -> Iterator[dict[str, Any]]:
    fields: list[Field] = [
        field
        for field in plan.table.schema.payloads
        if field.name in ("boxes", "classes", "crowd") and field.kind == "array"
    ]
    count = 0
    for position, (_, record) in enumerate(plan.table.records(split.start, split.stop, fields)):
        arrays = {f.name: f.from_bytes(record[f.name]) for f in fields if f.name in record}
        boxes, classes = arrays["boxes"], arrays["classes"]
        if not _fit(boxes, classes):
            raise _Inexact
        if (crowd := arrays.get("crowd")) is None or crowd.shape != classes.shape:
            crowd = np.zeros(len(classes))
        seen.update(classes.tolist())
        # As doubles, whose digits no parser can round to another float32.
        for box, category, is_crowd in zip(boxes.tolist(), classes.tolist(), crowd, strict=True):
            annotation = {"category_id": category, "bbox": box, "iscrowd": int(is_crowd != 0)}
            yield {"id": (count := count + 1), "image_id": position} | annotation


def _fit(boxes: Any, classes: Any) -> bool:
    """DALI has float32 and int32, drops a box of negative size, and takes -1 for no category."""
    if classes.ndim != 1 or boxes.shape != (len(classes), 4):
        return False
    if classes.dtype.kind not in "iu" or boxes.dtype.kind not in "iuf":
        return False
    exact = np.isfinite(boxes).all() and (boxes == boxes.astype(np.float32)).all()
    small = (classes == classes.astype(np.int32)).all() and -1 not in classes.tolist()
    return bool(exact and small and (boxes[:, 2:] >= 0).all())


def _categories(classes: tuple[str, ...], seen: set[int]) -> Iterator[dict[str, Any]]:
    named = {number: name for number, name in enumerate(classes) if name}
    for number in sorted(seen | named.keys()):
        name = named.get(number, str(number))
        yield {"id": number, "name": name.encode(errors="replace").decode()}
