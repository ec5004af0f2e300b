"""COCO annotations: a record for each image, with its boxes, classes and masks."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedrate import limits
from feedrate.console import counted
from feedrate.containers.hidden_files import is_hidden
from feedrate.errors import BadSample, FeedrateError, quoted, some
from feedrate.media import images, signatures
from feedrate.records.fields import DETECTION
from feedrate.sequences import spread
from feedrate.sources.listing import Entry, names_in
from feedrate.sources.reading import IMAGE, Blob, Incoming, Part, Reading, Skip, Value, matches
from feedrate.sources.splitting import split_named, splits_of

_MOST_CLASSES = 100_000  # the names are a list, by id
_LARGEST = float(np.finfo(np.float32).max)
_KEPT_KEYS = {"id", "file_name", "width", "height"}
_TRIED = 64  # names, and sub-folders of a folder
_IMAGE_FOLDERS = ("images", "data", "JPEGImages")


class _ImageFolder(NamedTuple):
    folder: Path
    top: Path  # the records' names start from it
    flat: bool = False  # the names have the folders of another machine before them

    def path(self, name: str) -> str:
        if "\\" in name and not os.path.exists(os.path.join(self.folder, name)):
            name = name.replace("\\", "/")
        name = os.path.basename(name) if self.flat else name
        return os.path.normpath(os.path.join(self.folder, name))


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    reading.content = DETECTION
    reading.varying |= {"boxes", "classes", "crowd"}
    whole = reading.path.is_dir()
    entries = [*reading.walk(reading.path)]
    documents = _documents(reading, entries) if whole else [reading.path.name]
    reader = _CocoReader(reading)
    for document, split in _splits(reading, documents).items():
        yield from reader.read(document, split)
    reader.summarise()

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
    name = folder.name.lower()
    return name if split_named(folder.name) == name else "train"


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


class _CocoReader:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.places: set[_ImageFolder] = set()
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
            place = _find_images(self._reading, path, [e["file_name"] for e in entries.values()])
            self.places.add(place)
        for image_id, entry in entries.items():
            file, own = place.path(entry["file_name"]), by_image.pop(str(image_id), [])
            shown = os.path.relpath(file, place.top)
            self._check_unique(file, name, image_id)
            if os.path.isfile(file):
                yield Incoming(shown, partial(_values, file, image_id, entry, own, known), split)
            else:
                self._reading.watch(file)
                missing = f"no such file, for image {image_id} of {quoted(name)}"
                yield Skip(shown, missing, True, split)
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

    def _check_unique(self, file: str, document: str, image_id: Any) -> None:
        other, other_id = self._owners.setdefault(file, (document, image_id))
        if (other, other_id) != (document, image_id):
            advice = "Join them" if other == document else "Choose with the option files"
            raise FeedrateError(
                f"{quoted(file)} is both image {quoted(other_id)} of {quoted(other)} and image "
                f"{quoted(image_id)} of {quoted(document)}. {advice}."
            )

    def summarise(self) -> None:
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
            if not entry.is_folder:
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
    image = Blob(Part(file), IMAGE, dimensions=size if min(size) > 0 else None)
    return {IMAGE: image} | object_fields(own, image_id)


def object_fields(own: list[dict[str, Any]], image_id: Any) -> dict[str, Value]:
    """Of every layout of boxes, from an image's annotations in COCO's form."""
    return {
        "boxes": np.array([one["bbox"] for one in own], np.float32).reshape(-1, 4),
        "classes": np.array([int(one["category_id"]) for one in own], np.int64),
        "crowd": np.array([one.get("iscrowd") or 0 for one in own], np.uint8),
        "annotations": Blob(json.dumps(own, separators=(",", ":")).encode(), media="json"),
        "image_id": image_id,
    }


def _find_images(reading: Reading, document: Path, names: list[str]) -> _ImageFolder:
    """The folder that the `file_name`s start from. The file itself does not say."""
    bases, shown = _bases(reading, document), os.path.relpath(document, reading.folder)
    tried = spread(names, _TRIED)
    for flat in (False, True):
        for folders in _candidates(reading, bases, document):
            found: dict[frozenset[str], _ImageFolder] = {}  # two ways to the same files are one
            for folder in folders:
                top = reading.folder if folder.is_relative_to(reading.folder) else bases[-1]
                place = _ImageFolder(folder, top, flat)
                files = filter(os.path.isfile, map(place.path, tried))
                found.setdefault(frozenset(map(os.path.realpath, files)), place)
            if not (most := max(map(len, found), default=0)):
                continue
            best = [place for files, place in found.items() if len(files) == most]
            if len(best) > 1:
                raise FeedrateError(
                    f"the images of {quoted(document)} may be those in any of "
                    f"{some([str(one.folder) for one in best])}. Say which with the option root."
                )
            if "root" not in reading.options or flat:
                folder = Path(os.path.relpath(best[0].folder, best[0].top))
                how = ", by the last part of each file_name" if flat else ""
                reading.notes.append(
                    f"The images of {quoted(shown)} are taken from {quoted(f'{folder}/')}{how}."
                )
            return best[0]
    raise FeedrateError(
        f"{quoted(document)} names images such as {quoted(names[0])}, which are not in or near "
        f"{quoted(bases[-1])}. Give their folder with the option root."
    )


def _bases(reading: Reading, document: Path) -> list[Path]:
    """Where to look from, the outermost last."""
    if root := reading.options.get("root"):
        return [Path(os.path.normpath(root))]
    bases = [folder for folder in document.parents if folder.is_relative_to(reading.folder)]
    if re.search("(?i)^ann|annotations|labels|^jsons?$", reading.folder.name):
        bases.append(reading.folder.parent)
    return bases


def _candidates(reading: Reading, bases: list[Path], document: Path) -> Iterator[list[Path]]:
    """The likeliest folders first. `train/1.jpg` and `val/1.jpg` may both exist."""
    split = split_named(os.path.relpath(document, reading.folder))
    words = document.stem.split("_")
    tails = ["_".join(words[start:]) for start in range(len(words))]
    outer = [folder for base in bases for folder in (base, *(base / h for h in _IMAGE_FOLDERS))]
    inner = [folder for parent in outer for folder in _folders_in(reading, parent)]

    def with_image_folders(folders: list[Path]) -> list[Path]:
        return [folder / inside for folder in folders for inside in ("", *_IMAGE_FOLDERS)]

    yield with_image_folders([folder for folder in inner if folder.name in tails])
    yield from (with_image_folders([base]) for base in bases)
    yield with_image_folders([f for f in inner if split and split_named(f.name) == split])
    yield with_image_folders([f for f in inner if not split or not split_named(f.name)])


def _folders_in(reading: Reading, parent: Path) -> list[Path]:
    names = [name for name in names_in(parent).folders if not is_hidden(name)]
    folders = (parent / name for name in names[:_TRIED])
    return [folder for folder in folders if not any(map(folder.is_relative_to, reading.ours))]
