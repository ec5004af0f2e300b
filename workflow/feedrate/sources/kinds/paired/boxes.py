"""The objects in YOLO's text files and Pascal VOC's XML, as COCO's annotations."""

import math
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

from feedrate.errors import BadSample, quoted

Annotation = dict[str, Any]
_MARGIN = 0.25  # of a side, by which a box may pass the picture's edge
_FLAGS = ("difficult", "truncated", "occluded")


def yolo_objects(
    text: str, size: tuple[int, int], classes: int, has_keypoints: bool
) -> Iterator[Annotation]:
    """`classes` is how many have names, and `size` is that of the upright picture."""
    for number, line in enumerate(text.splitlines(), 1):
        try:
            values = [*map(float, line.split())]
        except ValueError:
            raise BadSample(f"line {number} is not a class and numbers") from None
        if values:
            try:
                yield _yolo_object(values, size, classes, has_keypoints)
            except BadSample as error:
                raise BadSample(f"line {number} {error}") from None


def _yolo_object(
    values: list[float], size: tuple[int, int], classes: int, has_keypoints: bool
) -> Annotation:
    (category, *rest), (width, height) = values, size
    is_polygon = len(rest) >= 6 and len(rest) % 2 == 0 and not has_keypoints
    if not is_polygon and len(rest) != 4 and not (has_keypoints and len(rest) > 4):
        raise BadSample(f"has {len(rest)} numbers, and so is neither a box nor a polygon")
    if not category.is_integer() or not 0 <= category < (classes or 2**31):
        known = f"there are {classes} names" if classes else "must be a whole number from 0"
        raise BadSample(f"has the class {category:g}, but {known}")
    if not all(-_MARGIN <= value <= 1 + _MARGIN for value in (rest if is_polygon else rest[:4])):
        raise BadSample("has numbers that are no shares of the picture's sides")
    annotation: Annotation = {"category_id": int(category)}
    if is_polygon:
        xs, ys = [x * width for x in rest[::2]], [y * height for y in rest[1::2]]
        outline = [value for point in zip(xs, ys, strict=True) for value in point]
        box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
        return annotation | {"bbox": box, "segmentation": [outline]}
    x, y, w, h = rest[:4]
    if min(w, h) < 0 or not all(map(math.isfinite, rest)):
        raise BadSample("has a box of negative size, or a value that is not finite")
    annotation["bbox"] = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
    return annotation | ({"yolo_keypoints": rest[4:]} if rest[4:] else {})


def voc_document(data: bytes) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(data.lstrip(b" \t\r\n"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadSample(f"is not valid XML in UTF-8 or UTF-16: {error}") from None
    if root.tag != "annotation":
        raise BadSample(f"is XML of {quoted(root.tag)}, and no annotation of Pascal VOC")
    return root


def voc_names(root: ElementTree.Element) -> list[str]:
    return [(own.findtext("name") or "").strip() for own in root.iterfind("object")]


def voc_size(root: ElementTree.Element) -> tuple[int, int] | None:
    """Some tools write zeros."""
    sides = [(root.findtext(f"size/{side}") or "").strip() for side in ("width", "height")]
    width, height = (int(side) if side.isdecimal() else 0 for side in sides)
    return (width, height) if width and height else None


def voc_objects(root: ElementTree.Element, numbers: Mapping[str, int]) -> Iterator[Annotation]:
    """The corners stay as they are written."""
    for place, (own, name) in enumerate(
        zip(root.iterfind("object"), voc_names(root), strict=True), 1
    ):
        try:
            corners = (
                own.findtext(f"bndbox/{key}") or "" for key in ("xmin", "ymin", "xmax", "ymax")
            )
            left, top, right, bottom = map(float, corners)
        except ValueError:
            raise BadSample(f"object {place} has no bndbox of four numbers") from None
        if not name:
            raise BadSample(f"object {place} has no name")
        if name not in numbers:
            raise BadSample("has changed while the source was read")
        if not (
            left <= right and top <= bottom and max(map(abs, (left, top, right, bottom))) < 1e9
        ):
            raise BadSample(f"object {place} has a box of negative size, or that is not finite")
        flags = {flag: int(text.strip() == "1") for flag in _FLAGS if (text := own.findtext(flag))}
        yield {
            "category_id": numbers[name],
            "bbox": [left, top, right - left, bottom - top],
            **flags,
        }
