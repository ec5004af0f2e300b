"""The records of a user's TFRecord file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from feedrate import limits
from feedrate.errors import BadSample
from feedrate.formats.foreign.example import BYTES, FLOAT, INT, Example, Feature, NoExample
from feedrate.formats.foreign.found import Found, Parse, Piece, stored
from feedrate.formats.foreign.stream import Stream
from feedrate.formats.tfrecord import HEAD, TAIL, masked_crc, read_data, read_length
from feedrate.records.fields import LABEL, Field

# What a feature becomes: its one value, or all of them; and a feature list: [steps, width], or
# its serialised self.
ONE, MANY, STEPS, RAGGED = "one", "many", "steps", "ragged"
DTYPES = {FLOAT: "<f4", INT: "<i8"}


class Form(NamedTuple):
    field: str
    feature: str
    kind: str
    how: str
    shape: Sequence[int] = (-1,)


@dataclass(frozen=True)
class Rules:
    forms: list[Any]  # each a Form, or its JSON
    raw: list[str] = field(default_factory=list)  # files whose records are no Examples
    raw_field: str = ""
    classes: list[str] = field(default_factory=list)  # where the label is a name
    unlabelled: str = ""  # a feature that marks the label as absent

    @cached_property
    def by_feature(self) -> dict[tuple[bool, str], dict[str, Form]]:
        """By whether it is a feature list, its name and its kind. An empty one has the first."""
        found: dict[tuple[bool, str], dict[str, Form]] = {}
        for form in (Form(*form) for form in self.forms):
            kinds = found.setdefault((form.how in (STEPS, RAGGED), form.feature), {"": form})
            kinds[form.kind] = form
        return found

    @cached_property
    def numbers(self) -> dict[bytes, int]:
        return {name.encode(): number for number, name in enumerate(self.classes)}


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


def records(stream: Stream, rules: Rules) -> Iterator[Found]:
    for number, (start, _) in enumerate(frames(stream)):
        yield Found(f"#{number}", start, partial(values_at, stream, rules, start))


def values_at(stream: Stream, rules: Rules, start: int) -> dict[str, Any]:
    stream.seek(start)
    data = read_data(stream, stream.name, read_length(stream, stream.name) or 0)
    if stream.name in rules.raw:
        return {rules.raw_field: Piece(start + HEAD, len(data), lambda: data)}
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


def _value(example: Example, feature: Feature, form: Form, base: int) -> Any:
    def piece(shape: tuple[int, ...] | None = None) -> Piece:
        ((start, stop),) = feature.runs
        return Piece(base + start, stop - start, lambda: example.data[start:stop], shape)

    if form.how == ONE and not feature.length:
        return None
    if form.kind == BYTES:
        return piece() if form.how == ONE else example.serialised(feature)
    numbers = example.numbers(feature, form.kind)
    if form.how == ONE:
        return numbers.item()
    numbers = numbers.reshape(form.shape)
    return piece(numbers.shape) if form.kind == FLOAT and len(feature.runs) == 1 else numbers


def _taker(rules: Rules, form: Form) -> Callable[[Any], Any]:
    """Takes a value from protobuf's SequenceExample, as which an Example parses too."""
    name, listed = form.feature, f"{form.kind}_list"
    first = rules.by_feature[form.how in (STEPS, RAGGED), name][""] == form

    def take_list(message: Any) -> Any:
        if (steps := message.feature_lists.feature_list.get(name)) is None:
            return None
        if form.how == RAGGED:
            return steps.SerializeToString()
        rows = [getattr(step, listed).value[:] for step in steps.feature]
        return np.array(rows, DTYPES[form.kind]).reshape(form.shape)

    def take(message: Any) -> Any:
        if (feature := message.context.feature.get(name)) is None:
            return None
        if not (values := getattr(feature, listed).value):
            other = feature.WhichOneof("kind")
            if form.how == ONE or not first or (other and getattr(feature, other).value):
                return None
        if form.how == ONE:
            return values[0]
        if form.kind == BYTES:
            return feature.bytes_list.SerializeToString()
        return np.array(values[:], DTYPES[form.kind]).reshape(form.shape)

    return take_list if form.how in (STEPS, RAGGED) else take


def parser(rules: Rules, fields: Sequence[Field], path: str) -> Parse:
    if path in rules.raw:
        return lambda data: ([bytes(data) for _ in fields], -1)
    from tfrecord import example_pb2

    forms = {form[0]: Form(*form) for form in rules.forms}
    takers = [(field, _taker(rules, forms[field.name])) for field in fields]
    label, numbers = forms.get(LABEL), rules.numbers
    if label and (label.how != ONE or not (label.kind == INT or numbers)):
        label = None
    take_label = _taker(rules, label) if label else lambda _: None

    def parse(data: Any) -> tuple[list[bytes | None], int]:
        message = example_pb2.SequenceExample.FromString(data)
        payloads = [None if (v := take(message)) is None else stored(f, v) for f, take in takers]
        value = take_label(message)
        return payloads, -1 if value is None else numbers[value] if numbers else value

    return parse
