"""COCO annotations: a record for each image, with its boxes, classes and masks."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedrate import limits
from feedrate.console import counted
from feedrate.errors import BadSample, FeedrateError, quoted, some
from feedrate.records.fields import DETECTION
from feedrate.sources import images, signatures
from feedrate.sources.entries import Entry
from feedrate.sources.kinds.coco_images import Images, find_images
from feedrate.sources.reading import IMAGE, Blob, Incoming, Part, Reading, Skip, Value, matches
from feedrate.sources.splitting import split_named, splits_of

_MOST_CLASSES = 100_000  # the names are a list, by id
_LARGEST = float(np.finfo(np.float32).max)
_KEPT_KEYS = {"id", "file_name", "width", "height"}


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    reading.content = DETECTION
    reading.varying |= {"boxes", "classes", "crowd"}
    whole = reading.path.is_dir()
    entries = [*(reading.walk(reading.path) if whole else reading.entries())]
    documents = _documents(reading, entries) if whole else [reading.path.name]
    reader = _Reader(reading)
    for document, split in _splits(reading, documents).items():
        yield from reader.read(document, split)
    reader.conclude()

    yield from reader.unused(reading.folder, reading.folder, entries, documents)
    walked = [reading.path] if whole else []
    for place in sorted(reader.places, key=lambda place: place.folder):
        if not any(map(place.folder.is_relative_to, walked)):
            walked.append(place.folder)
            yield from reader.unused(place.folder, place.top, [*reading.walk(place.folder)], [])


def _documents(reading: Reading, entries: list[Entry]) -> list[str]:
    """Of the annotation files in a folder, those to read."""
    paths = [e.path for e in entries if not e.skip and e.path.lower().endswith(".json")]
    if pattern := reading.options.get("files"):
        chosen = [path for path in paths if matches(path, pattern)]
    else:
        names = {path: os.path.basename(path).lower() for path in paths}
        found = [
            path
            for path, name in names.items()
            if re.match(r"instances_|captions_|.*\.coco\.json", name)
            or signatures.of_json(reading.path / path) == "coco"
        ]
        other = r"captions_|person_keypoints_|panoptic_|stuff_|image_info_"
        chosen = (
            [path for path in found if names[path].startswith("instances")]
            or [path for path in found if not re.match(other, names[path])]
            or [path for path in found if names[path].startswith("person_keypoints_")]
        )
        if left := [path for path in found if path not in chosen]:
            reading.notes.append(f"Not read: {some(left)}. The option files chooses.")
    if not chosen:
        raise FeedrateError(
            f"source {quoted(reading.path)} has no JSON file of COCO boxes"
            f"{f' that matches {quoted(pattern)}' if pattern else ''}. "
            "Give one as the source, or name it with the option files."
        )
    return chosen


def _splits(reading: Reading, documents: list[str]) -> dict[str, str]:
    stated = reading.options.get("splits")
    if stated is not False and not reading.path.is_dir():
        return {documents[0]: split_named(documents[0]) or _split_of_folder(reading.folder)}
    if stated and len({path.split("/")[0] for path in documents}) < len(documents):
        return {path: split_named(path) or Path(path).stem for path in documents}
    return splits_of(documents, stated)


def _split_of_folder(folder: Path) -> str:
    """Only a name that is nothing but a split's: `test_run/` says nothing about the data."""
    return (
        split if (split := split_named(folder.name)) == folder.name.lower() and split else "train"
    )


def _objects(path: Path, document: Any, key: str) -> list[dict[str, Any]]:
    found = document.get(key) if isinstance(document, dict) else None
    if found is None and key != "images":
        return []
    if not isinstance(found, list) or not all(isinstance(one, dict) for one in found):
        raise FeedrateError(
            f'{quoted(path)} is not a COCO file: expected "{key}" to be a list of objects.'
        )
    return found


def _id(value: Any) -> int | str | None:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) in (int, str) else None


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.places: set[Images] = set()
        self._owners: dict[str, tuple[str, Any]] = {}  # by image file: its JSON and its id
        self._classes: dict[int, tuple[str, str]] = {}  # by id: the name and its JSON
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._other_keys: set[str] = set()

    def read(self, name: str, split: str) -> Iterator[Incoming | Skip]:
        document = limits.load_json(path := self._reading.folder / name)
        entries = self._entries(path, _objects(path, document, "images"))
        known = self._categories(name, _objects(path, document, "categories"))
        annotations, by_image = _objects(path, document, "annotations"), defaultdict(list)
        for annotation in annotations:
            by_image[str(_id(annotation.get("image_id")))].append(annotation)
        self._counts[split].update(images=len(entries), annotations=len(annotations))
        ids = Counter(_id(annotation.get("id")) for annotation in annotations)
        if repeated := [str(one) for one, count in ids.items() if count > 1 and one is not None]:
            self._reading.notes.append(
                f"{quoted(name)} repeats the annotation ids {some(repeated)}. All are kept."
            )
        if len(by_image) > 1 and not by_image.keys() & map(str, entries):
            raise FeedrateError(
                f'{quoted(path)}: no annotation has the id of an image, as "image_id" '
                f"{quoted(next(iter(by_image)))} shows. Make the ids agree."
            )
        if entries:
            place = find_images(self._reading, path, [e["file_name"] for e in entries.values()])
            self.places.add(place)
        for image_id, entry in entries.items():
            file, own = place.path(entry["file_name"]), by_image.pop(str(image_id), [])
            shown = os.path.relpath(file, place.top)
            self._claim(file, name, image_id)
            if os.path.isfile(file):
                yield Incoming(shown, partial(_values, file, image_id, entry, own, known), split)
            else:
                self._reading.watch(file)
                yield Skip(shown, f"no such file, for image {image_id} of {quoted(name)}", True)
        for image_id, own in by_image.items():
            reason = f'not in "images", but has {counted(len(own), "annotation")}'
            yield Skip(f"{name}: image {image_id}", reason, True)

    def _entries(self, path: Path, listed: list[dict[str, Any]]) -> dict[Any, dict[str, Any]]:
        entries: dict[Any, dict[str, Any]] = {}
        for position, entry in enumerate(listed):
            image_id, name = _id(entry.get("id")), entry.get("file_name")
            if image_id is None or not name or not isinstance(name, str):
                raise FeedrateError(
                    f"{quoted(path)}: images[{position}] lacks an id or a file_name. Add it."
                )
            if (first := entries.setdefault(image_id, entry)) is not entry:
                raise FeedrateError(
                    f"{quoted(path)}: {quoted(first['file_name'])} and {quoted(name)} both have "
                    f"the id {quoted(image_id)}. Give each image its own."
                )
            self._other_keys |= entry.keys() - _KEPT_KEYS
        return entries

    def _categories(self, document: str, listed: list[dict[str, Any]]) -> set[int]:
        known = set()
        for position, category in enumerate(listed):
            if not isinstance(number := _id(category.get("id")), int):
                raise FeedrateError(
                    f"{quoted(document)}: the id of categories[{position}] must be an integer."
                )
            name = str(number if category.get("name") is None else category["name"])
            other, where = self._classes.setdefault(number, (name, document))
            if other != name:
                raise FeedrateError(
                    f"category {number} is {quoted(other)} in {quoted(where)}, but {quoted(name)} "
                    f"in {quoted(document)}. Make them alike, or choose with the option files."
                )
            known.add(number)
        return known

    def _claim(self, file: str, document: str, image_id: Any) -> None:
        other, other_id = self._owners.setdefault(file, (document, image_id))
        if (other, other_id) != (document, image_id):
            advice = "Join them" if other == document else "Choose with the option files"
            raise FeedrateError(
                f"{quoted(file)} is both image {quoted(other_id)} of {quoted(other)} and image "
                f"{quoted(image_id)} of {quoted(document)}. {advice}."
            )

    def conclude(self) -> None:
        reading, classes = self._reading, self._classes
        reading.found = "COCO annotations: " + "; ".join(
            f"{split} has {counted(count['images'], 'image')} and "
            f"{counted(count['annotations'], 'annotation')}"
            for split, count in self._counts.items()
        )
        if odd := [number for number in classes if not 0 <= number < _MOST_CLASSES]:
            reading.notes.append(
                f"The category id {odd[0]} is not between 0 and {_MOST_CLASSES - 1:,}, "
                "so the ids are kept without their names."
            )
        else:
            numbers = range(max(classes, default=-1) + 1)
            reading.classes = tuple(classes.get(number, ("",))[0] for number in numbers)
        if self._other_keys:
            reading.notes.append(f'Not kept from "images": {some(sorted(self._other_keys))}.')

    def unused(
        self, folder: Path, top: Path, entries: list[Entry], read: list[str]
    ) -> Iterator[Skip]:
        for entry in entries:
            file = os.path.normpath(os.path.join(folder, entry.path))
            if entry.path in read or file in self._owners or file == str(self._reading.path):
                continue
            if entry.skip or not entry.path.endswith("/"):
                reason = "not read" if entry.path.endswith(".json") else "not an image"
                if images.named_like_image(entry.path):
                    reason = "in none of the annotation files that were read"
                yield Skip(os.path.relpath(file, top), entry.skip or reason)


def _defect(annotation: dict[str, Any], known: set[int]) -> str | None:
    box, category = annotation.get("bbox"), _id(annotation.get("category_id"))
    if not isinstance(box, list) or len(box) != 4 or not {*map(type, box)} <= {int, float}:
        return "has no bbox of four numbers"
    if not all(abs(number) <= _LARGEST for number in box):
        return f"has a bbox that is not finite: {box}"
    if min(box[2:]) < 0:
        return f"has a bbox of negative size: {box}"
    if not isinstance(category, int) or not -(2**63) <= category < 2**63:
        return "has no integer as its category_id"
    if known and category not in known:
        return f'has the category_id {category}, which is not in "categories"'
    if annotation.get("iscrowd") not in (None, 0, 1):
        return "has an iscrowd that is neither 0 nor 1"
    return None


def _values(
    file: str, image_id: Any, entry: dict[str, Any], own: list[dict[str, Any]], known: set[int]
) -> dict[str, Value]:
    """One bad annotation makes the image bad: without it, an object would pass for background."""
    limits.check_nesting(own)
    for annotation in own:
        if defect := _defect(annotation, known):
            raise BadSample(f"annotation {quoted(annotation.get('id', 'with no id'))} {defect}")
    width, height = _id(entry.get("width")), _id(entry.get("height"))
    size = (width, height) if isinstance(width, int) and isinstance(height, int) else (0, 0)
    return {
        IMAGE: Blob(Part(file), IMAGE, dimensions=size if min(size) > 0 else None),
        "boxes": np.array([one["bbox"] for one in own], np.float32).reshape(-1, 4),
        "classes": np.array([int(one["category_id"]) for one in own], np.int64),
        "crowd": np.array([one.get("iscrowd") or 0 for one in own], np.uint8),
        "annotations": Blob(json.dumps(own, separators=(",", ":")).encode(), media="json"),
        "image_id": image_id,
    }
