"""The last pass over the rows, which makes a record of each file's rows."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.records.fields import LABEL
from feedrate.sources import audio, images, signatures
from feedrate.sources.kinds.table import roles
from feedrate.sources.kinds.table.cells import as_json
from feedrate.sources.kinds.table.folders import name_of
from feedrate.sources.kinds.table.labels import Label, key_of
from feedrate.sources.kinds.table.matching import Matching
from feedrate.sources.kinds.table.sheet import Aside, Cells, Embedded, Sheet
from feedrate.sources.kinds.table.survey import Survey
from feedrate.sources.kinds.table.words import most, plain
from feedrate.sources.reading import AUDIO, IMAGE, Blob, Incoming, Part, Reading, Skip, Value

LABELS = "labels"


class _Row(NamedTuple):
    place: int
    line: str
    values: dict[str, Value]  # by column
    labels: tuple[Label, ...]
    written: Any  # the label's cell


class Joiner:
    def __init__(
        self, reading: Reading, samples: roles.Samples, matching: Matching, survey: Survey
    ) -> None:
        self._reading, self._matching, self._survey = reading, matching, survey
        self._expect = {column: _of_files(files) for column, files in matching.files.items()}
        self._expect |= {column: _of_bytes(samples[column]) for column in roles.embedded(samples)}
        self._main = matching.main or _main_of(self._expect, reading, samples)
        self._fields = self._field_names(samples)
        self._names: set[str] = set()
        self.used: set[str] = {f for files in matching.files.values() for f in files if f}
        if labels := survey.labels:
            reading.classes = labels.classes
            reading.varying |= {LABELS} if labels.several else set()
        reading.varying |= {self._fields[c] for c in survey.plural if self._is_array(c)}

    def _field_names(self, samples: roles.Samples) -> dict[str, str]:
        survey = self._survey
        fields: dict[str, str] = {}
        own = {LABEL, LABELS} if survey.labels and survey.labels.several else {LABEL}
        if self._main and self._expect[self._main]:
            own.add(fields.setdefault(self._main, self._expect[self._main]))
        for column in samples:
            if column not in (*fields, survey.label, self._matching.split_column):
                name = column
                while name in own or (name != column and name in samples):
                    name += "_"
                if name != column:
                    self._reading.notes.append(f"{quoted(column)} is kept as {quoted(name)}.")
                fields[column] = name
        return fields

    def _is_array(self, column: str) -> bool:
        numbers = self._survey.columns[column].kind in ("int", "float")
        return numbers and column not in self._survey.gaps

    def records(self, sheets: Sequence[Sheet]) -> Iterator[Incoming | Skip]:
        matching, survey, places = self._matching, self._survey, count()
        files = matching.files[matching.main] if matching.main else None
        waiting: dict[str, list[_Row | None]] = {}
        for sheet in sheets:
            convert = {name: c.converter(sheet.typed) for name, c in survey.columns.items()}
            for number, cells in sheet.read():
                if isinstance(cells, Aside):
                    yield Skip(f"{sheet.name}:{number}", *cells)
                    continue
                place, row = next(places), None
                file = files[place] if files else None
                name = name_of(file, matching.top) if file else self._name(sheet, number, cells)
                try:
                    row = self._row(sheet, number, place, cells, convert)
                except BadSample as error:
                    yield Skip(name, f"{sheet.where(number)}: {error}", bad=True)
                if file in survey.repeated:
                    waiting.setdefault(file, []).append(row)
                    if len(waiting[file]) == survey.repeated[file]:
                        yield from self._joined(name, [*filter(None, waiting.pop(file))])
                elif row:
                    yield self._record(name, [row])

    def _name(self, sheet: Sheet, number: int, cells: Cells) -> str:
        cell, place = cells.get(self._main or ""), f"{sheet.name}:{number}"
        if not isinstance(cell, Embedded):
            return str(cell)[:300] if cell is not None else place
        if not cell.path:
            return place
        name = f"{place}:{cell.path}" if cell.path in self._names else cell.path
        self._names.add(name)
        return name

    def _row(
        self, sheet: Sheet, number: int, place: int, cells: Cells, convert: dict[str, Any]
    ) -> _Row:
        matching, survey = self._matching, self._survey
        values: dict[str, Value] = {}
        for column, files in matching.files.items():
            if file := files[place]:
                values[column] = _file(file, self._expect[column])
            elif column == self._main or cells.get(column, "") != "":
                raise BadSample(matching.missing(sheet, column, cells.get(column)))
        for column, cell in cells.items():
            if column in convert:
                values[column] = convert[column](cell)
            elif column in matching.files or column in (survey.label, matching.split_column):
                continue
            elif isinstance(cell, Embedded):
                values[column] = self._embedded(sheet, column, cell)
            else:
                values[column] = as_json(cell) if isinstance(cell, list) else cell
        if self._main and values.get(self._main) is None:
            raise BadSample(f"nothing in the column {quoted(self._main)}")
        written = cells.get(survey.label or "") if survey.labels else None
        labels = (
            () if written is None or not survey.labels else survey.labels.values[key_of(written)]
        )
        if not labels and all(value is None for value in values.values()):
            raise BadSample("an empty row")
        return _Row(
            place, f"{sheet.name}:{number}", values, labels, "" if written is None else written
        )

    def _embedded(self, sheet: Sheet, column: str, cell: Embedded) -> Blob | None:
        expect = self._expect.get(column, cell.expect)
        if cell.data is not None or not cell.path:
            return None if cell.data is None else Blob(cell.data, expect)
        if not (file := self._matching.file_of(sheet, cell.path)):
            raise BadSample(self._matching.missing(sheet, column, cell.path))
        self.used.add(file)
        return _file(file, expect)

    def _joined(self, name: str, rows: list[_Row]) -> Iterator[Incoming | Skip]:
        where, splits = self._matching.where, self._matching.splits
        several = self._reading.options.get("multi_label")
        distinct: dict[str, _Row] = {}
        for row in rows:
            first, what = rows[0], ""
            if splits[row.place] != splits[first.place]:
                what = f"the splits {splits[first.place]} and {splits[row.place]}. Remove one"
            elif row.labels != first.labels and not several:
                what = (
                    f"the labels {quoted(first.written)} and {quoted(row.written)}. "
                    "Remove one, or set the option multi_label: true"
                )
            elif any(row.values.get(c) != first.values.get(c) for c in self._expect):
                what = "different files to go with it. Remove one"
            if what:
                raise FeedrateError(
                    f"{where(first.place)} and {where(row.place)} give {quoted(name)} {what}."
                )
            key = repr([row.labels, *(key_of(row.values.get(c)) for c in self._survey.plural)])
            if (same := distinct.setdefault(key, row)) is not row:
                yield Skip(row.line, f"a repeat of {where(same.place)}")
        if distinct:
            yield self._record(name, [*distinct.values()])

    def _record(self, name: str, rows: list[_Row]) -> Incoming:
        survey, first = self._survey, rows[0]
        values = {self._fields.get(column, column): v for column, v in first.values.items()}
        for column in survey.plural:
            own = [row.values.get(column) for row in rows]
            array = self._is_array(column)
            values[self._fields[column]] = np.array(own) if array else as_json(own)
        if survey.labels and survey.labels.several:
            labels = [label for row in rows for label in row.labels]
            # Beside other lists, such as boxes, each label belongs to a row.
            if len(rows) > 1 and not survey.plural:
                labels = [*dict.fromkeys(labels)]
            values[LABELS] = np.array(labels, "float64" if survey.labels.fractions else "int64")
        elif first.labels:
            values[LABEL] = first.labels[0]
        return Incoming(name, values, self._matching.splits[first.place])


def _file(path: str, expect: str) -> Blob:
    if expect:
        return Blob(Part(path), expect)
    return Blob(Part(path), media=os.path.splitext(path)[1][1:].lower())


def _of_files(files: Sequence[str | None]) -> str:
    found = [file for file in files if file]
    some = found[:: len(found) // 100 + 1]
    named = Counter(
        IMAGE if images.named_like_image(file) else AUDIO * audio.named_like_audio(file)
        for file in some
    )
    if not (kind := named.most_common(1)[0][0]):
        return _by_content([signatures.head(Path(file), 64) for file in some[:9]])
    return kind


def _of_bytes(cells: Sequence[Any]) -> str:
    own = [cell for cell in cells if isinstance(cell, Embedded)]
    if any(cell.data for cell in own):
        return own[0].expect or _by_content([cell.data for cell in own if cell.data])
    paths = [cell.path for cell in own if cell.path]
    return own[0].expect or (_of_files(paths) if paths else "")


def _by_content(starts: Sequence[bytes]) -> str:
    if most([*map(images.media_of, starts)]):
        return IMAGE
    return AUDIO * most([*map(audio.media_of, starts)])


def _main_of(expect: dict[str, str], reading: Reading, samples: roles.Samples) -> str | None:
    """Of the columns of bytes."""
    media = [column for column in expect if expect[column]]
    media.sort(key=lambda column: plain(column) not in (IMAGE, "img", AUDIO))
    return roles.stated(reading, "path_column", samples) or next(iter(media), None)
