"""TFRecord files: their framing, and the records of a user's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from feedrate import limits
from feedrate.containers.example import BYTES, FLOAT, INT, Example, Feature, NoExample
from feedrate.containers.records import ByteRange, Container, ShardRecord
from feedrate.containers.stream import Stream
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.records.fields import LABEL

HEAD, TAIL = 12, 4  # around a record's data: its length with a CRC, and a CRC
LARGEST_RECORD = 2**31
# DALI fails on, or invents, a feature that only some records have. So we write a record with no
# label as -1, with this feature to tell it from a true -1.
LABEL_ABSENT = b"label-absent"

# What a feature becomes: its one value, or all of them; and a feature list: [steps, width], or
# its serialised self.
ONE, MANY, STEPS, RAGGED = "one", "many", "steps", "ragged"
DTYPES = {FLOAT: "<f4", INT: "<i8"}


class FeatureMapping(NamedTuple):
    field: str
    feature: str
    kind: str
    how: str
    shape: Sequence[int] = (-1,)


@dataclass(frozen=True)
class Rules:
    forms: list[Any]  # each a FeatureMapping, or its JSON
    raw: list[str] = field(default_factory=list)  # files whose records are no Examples
    raw_field: str = ""
    classes: list[str] = field(default_factory=list)  # where the label is a name
    unlabelled: str = ""  # a feature that marks the label as absent

    @cached_property
    def by_feature(self) -> dict[tuple[bool, str], dict[str, FeatureMapping]]:
        """By whether it is a feature list, its name and its kind. An empty one has the first."""
        found: dict[tuple[bool, str], dict[str, FeatureMapping]] = {}
        for form in (FeatureMapping(*form) for form in self.forms):
            kinds = found.setdefault((form.how in (STEPS, RAGGED), form.feature), {"": form})
            kinds[form.kind] = form
        return found

    @cached_property
    def numbers(self) -> dict[bytes, int]:
        return {name.encode(): number for number, name in enumerate(self.classes)}


def mask_crc(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc(data: bytes) -> bytes:
    return mask_crc(google_crc32c.value(data)).to_bytes(4, "little")


def read_length(file: Any, path: object) -> int | None:
    """Of the record at the file's position, which then moves to its data. None at the end."""
    if not (head := file.read(HEAD)):
        return None
    length, problem = int.from_bytes(head[:8], "little"), ""
    if len(head) < HEAD:
        problem = "is cut short"
    elif head[8:] != masked_crc(head[:8]):
        problem = "fails its CRC"
    elif length > LARGEST_RECORD:
        problem = f"states {length:,} bytes, past the limit of 2 GiB for a TFRecord"
    if problem:
        start = file.tell() - len(head)
        raise FeedrateError(f"{quoted(path)}: the record at offset {start} {problem}")
    return length


def read_data(file: Any, path: object, length: int) -> bytes:
    start, data, crc = file.tell() - HEAD, file.read(length), file.read(TAIL)
    if crc != masked_crc(data):
        problem = "fails its CRC" if len(crc) == TAIL else "is cut short"
        raise FeedrateError(f"{quoted(path)}: the record at offset {start} {problem}")
    return data


def is_start(head: bytes) -> bool:
    return head[8:HEAD] == masked_crc(head[:8])


def frames(stream: Stream, start: int = 0) -> Iterator[tuple[int, int]]:
    """Each record's start and length. The CRC of its data is checked only by `data_at`."""
    stream.seek(start)
    while (length := read_length(stream, stream.name)) is not None:
        try:
            limits.check_sample(length)
        except BadSample as error:
            raise stream.error(f"the record at offset {start} states {error}") from None
        yield start, length
        if not stream.at((end := start + HEAD + length + TAIL) - 1, 1):
            raise stream.error(f"the record at offset {start} is cut short")
        stream.seek(start := end)


def data_at(stream: Stream, start: int, length: int) -> bytes:
    stream.seek(start + HEAD)
    return read_data(stream, stream.name, length)


def records(stream: Stream, rules: Rules) -> Iterator[ShardRecord]:
    for number, (start, _) in enumerate(frames(stream)):
        yield ShardRecord(f"#{number}", start, partial(values_at, stream, rules, start))


def values_at(stream: Stream, rules: Rules, start: int) -> dict[str, Any]:
    stream.seek(start)
    data = read_data(stream, stream.name, read_length(stream, stream.name) or 0)
    if stream.name in rules.raw:
        return {rules.raw_field: ByteRange(start + HEAD, len(data), lambda: data)}
    values = {}
    try:
        example = Example(data)
        for name, feature in example.features.items():
            if name != rules.unlabelled or not name:
                form = rules.by_feature[False, name][feature.kind if feature.length else ""]
                values[form.field] = _value(example, feature, form, start + HEAD)
        for name, steps in example.lists.items():
            form = rules.by_feature[True, name][""]
            if form.how == RAGGED:
                values[form.field] = example.serialised_list(steps)
            else:
                rows = [example.numbers(step, form.kind) for step in steps]
                values[form.field] = np.array(rows, DTYPES[form.kind]).reshape(form.shape)
        if rules.unlabelled and rules.unlabelled in example.features:
            values[LABEL] = None
        elif rules.classes and values.get(LABEL):
            values[LABEL] = rules.numbers[values[LABEL].read()]
    except (NoExample, KeyError, ValueError):
        raise stream.error(f"the record at offset {start} has changed") from None
    return values


def _value(example: Example, feature: Feature, form: FeatureMapping, base: int) -> Any:
    def piece(shape: tuple[int, ...] | None = None) -> ByteRange:
        ((start, stop),) = feature.runs
        return ByteRange(base + start, stop - start, lambda: example.data[start:stop], shape)

    if form.how == ONE and not feature.length:
        return None
    if form.kind == BYTES:
        return piece() if form.how == ONE else example.serialised(feature)
    numbers = example.numbers(feature, form.kind)
    if form.how == ONE:
        return numbers.item()
    numbers = numbers.reshape(form.shape)
    return piece(numbers.shape) if form.kind == FLOAT and len(feature.runs) == 1 else numbers


CONTAINER = Container("TFRecord", Rules, is_start, records, values_at)
