"""Reads the files of a paired sample as its fields."""

import io
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from feedrate.errors import BadSample, FeedrateError, describe, quoted, some
from feedrate.media import images, tiff
from feedrate.records.fields import DETECTION, LABEL, MASK, TEXT
from feedrate.records.roles import BOXES, PER_OBJECT
from feedrate.sequences import spread
from feedrate.sources.kinds.coco import object_fields
from feedrate.sources.kinds.paired import boxes
from feedrate.sources.kinds.paired.class_names import ClassNames, read_class_names
from feedrate.sources.kinds.text_file import small_text
from feedrate.sources.listing import extension_of
from feedrate.sources.pairing.patterns import Pairing, Sample
from feedrate.sources.questions import Question
from feedrate.sources.reading import IMAGE, Blob, Part, Reading, Value, role_by_name
from feedrate.sources.scan.staging import read_part

_MOST_CLASS_FILES = 100


class FieldReader:
    """`class_files` are the files that may name the classes of masks or boxes."""

    def __init__(self, reading: Reading, pairing: Pairing, class_files: Sequence[str]) -> None:
        self._root, self._reading = os.fspath(reading.path), reading
        self._has_boxes = BOXES in pairing.fields()
        self.class_names, self.class_files = ClassNames(), list[str]()
        self.has_geometry = self._has_boxes or MASK in pairing.fields()
        if self.has_geometry:
            self._choose_class_names(class_files)
        names = self.class_names.names
        if self._has_boxes:
            reading.content = DETECTION
            reading.varying |= {*PER_OBJECT}
            names = self._with_voc_names(pairing, names)
        self._numbers = {name: number for number, name in reversed([*enumerate(names)])}
        reading.classes, self._count = names, 0
        self._as_arrays = tiff.are_arrays([reading.path / p for p in spread(pairing.mains, 8)])

    def _choose_class_names(self, paths: Sequence[str]) -> None:
        stated = self._reading.options.get("classes")
        if stated and stated != "none" and not (self._reading.path / stated).is_file():
            raise FeedrateError(f"classes: {quoted(self._reading.path / stated)} is no file.")
        found = {}
        for path in [] if stated == "none" else [stated] if stated else paths[:_MOST_CLASS_FILES]:
            try:
                if (own := read_class_names(self._reading.path / path)).names:
                    found[path] = own
            except FeedrateError:
                if stated or re.search("(?i)data|class|names", os.path.basename(path)):
                    raise  # any other YAML file may be about anything
        found = {p: own for p, own in found.items() if own.splits or own.colours} or found
        if len({own.names for own in found.values()}) > 1:
            answers = {f"by {quoted(path)}": {"classes": path} for path in [*found][:4]}
            raise Question(f"{some([*found])} name its classes differently.", answers)
        for path in [*found][:1]:
            self.class_names, self.class_files = found[path], [*found]
            self._reading.notes.append(f"The classes are those in {quoted(path)}.")

    def _with_voc_names(self, pairing: Pairing, stated: tuple[str, ...]) -> tuple[str, ...]:
        """All files are read for them, so that `limit` changes no number."""
        names: set[str] = set()
        documents = [path for path in pairing.files(BOXES) if extension_of(path) != "txt"]
        if documents and not stated and any(extension_of(p) == "txt" for p in pairing.files(BOXES)):
            raise FeedrateError(
                f"source {quoted(self._root)} has YOLO's numbers and VOC's names for its classes. "
                "Add a classes.txt that names them in the order of their numbers."
            )
        for path in documents:
            with suppress(BadSample):
                names.update(boxes.voc_names(boxes.voc_document(self._bytes(path))))
        further = sorted(names - {*stated, ""})
        if stated and further:
            self._reading.notes.append(f"These classes of boxes come after those: {some(further)}.")
        return (*stated, *further)

    def _bytes(self, path: str) -> bytes:
        return read_part(f"{self._root}/{path}", None, None)

    def values(
        self, sample: Sample, known: dict[str, Value]
    ) -> dict[str, Value] | Callable[[], dict[str, Value]]:
        """`known` are those that come from elsewhere."""
        self._count += 1
        if self._has_boxes:
            return partial(self._with_objects, sample, known, self._count)
        return self._plain_values(sample, known)

    def _plain_values(self, sample: Sample, known: dict[str, Value]) -> dict[str, Value]:
        values = {sample.field: partial(self._value, sample.field, (sample.path,)), **known}
        for field, files in sample.companions.items():
            if files and field != BOXES:
                values[field] = partial(self._value, field, files)
        if LABEL in sample.companions:  # at once, so that `limit` shifts no class's number
            with suppress(BadSample):
                values[LABEL] = values[LABEL] and values[LABEL]()
        return values

    def _value(self, field: str, files: tuple[str, ...]) -> Value:
        path = _only(field, files)
        try:
            return self._read(field, path, extension_of(path))
        except BadSample as error:
            raise BadSample(f"{quoted(path)} {error}") from None

    def _read(self, field: str, path: str, extension: str) -> Value:
        if field in (TEXT, LABEL) and extension != "json":
            text = small_text(self._bytes(path)).strip()
            return int(text) if field == LABEL and text.isdecimal() and len(text) < 19 else text
        if extension == "npy":
            try:
                return np.load(io.BytesIO(self._bytes(path)), allow_pickle=False)
            except (ValueError, EOFError, MemoryError) as error:
                raise BadSample(f"is no array of numbers: {describe(error)}") from None
        if self._as_arrays and field != MASK and extension in tiff.EXTENSIONS:
            return tiff.read_array(Path(self._root, path))
        if field == MASK and (self.class_names.colours or self._as_arrays):
            return self._decoded_mask(path)
        expect = role_by_name(path)
        return Blob(Part(f"{self._root}/{path}"), expect, "" if expect else extension)

    def _decoded_mask(self, path: str) -> Value:
        """As an array beside an array. Colours become the numbers of their classes."""
        from feedrate.media import masks
        from feedrate.media.decoding import open_stored

        if defect := images.check(data := self._bytes(path)).defect:
            raise BadSample(f"is {defect}")
        image, colours = open_stored(data)[0], [*self.class_names.colours]
        if colours and image.mode.startswith("RGB") and not masks.holds_small_numbers(image):
            try:
                image = open_stored(data := masks.numbered(image, colours))[0]
            except ValueError as error:
                raise BadSample(str(error)) from None
            return np.asarray(image) if self._as_arrays else Blob(data, IMAGE)
        return np.asarray(image) if self._as_arrays else Blob(Part(f"{self._root}/{path}"), IMAGE)

    def _with_objects(
        self, sample: Sample, known: dict[str, Value], image_id: int
    ) -> dict[str, Value]:
        values, objects = self._plain_values(sample, known), []
        if files := sample.companions.get(BOXES):
            path = _only(BOXES, files)
            try:
                if extension_of(path) != "txt":
                    root = boxes.voc_document(self._bytes(path))
                    objects = [*boxes.voc_objects(root, self._numbers)]
                    if not self._as_arrays:
                        file = Part(f"{self._root}/{sample.path}")
                        values[sample.field] = Blob(file, IMAGE, dimensions=boxes.voc_size(root))
                elif text := small_text(self._bytes(path)).strip():
                    names = self.class_names
                    size = self._upright_size(sample.path)
                    objects = [
                        *boxes.yolo_objects(text, size, len(names.names), names.has_keypoints)
                    ]
            except BadSample as error:
                raise BadSample(f"{quoted(path)} {error}") from None
        for own in objects:
            own |= {"image_id": image_id, "area": own["bbox"][2] * own["bbox"][3], "iscrowd": 0}
        return values | object_fields(objects, image_id)

    def _upright_size(self, path: str) -> tuple[int, int]:
        try:
            return images.upright_size(self._bytes(path))
        except Exception as error:
            defect = (
                error if isinstance(error, BadSample) else images.check(self._bytes(path)).defect
            )
            raise BadSample(f"has no picture to go with: {defect}") from None


def _only(field: str, files: tuple[str, ...]) -> str:
    if len(files) > 1:
        raise BadSample(f"its {field} may be {some(files)}")
    return files[0]
