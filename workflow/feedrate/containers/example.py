"""`tf.train.Example` and `SequenceExample`, parsed so that the place of each value is known."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate import limits
from feedrate.errors import BadSample
from feedrate.records.spans import Integers

BYTES, FLOAT, INT = "bytes", "float", "int64"
_KINDS = {0x0A: BYTES, 0x12: FLOAT, 0x1A: INT}
_TAGS = {kind: bytes([tag]) for tag, kind in _KINDS.items()}
_FIRST, _SECOND, _ONE_INT, _ONE_FLOAT = 0x0A, 0x12, 0x08, 0x0D
_UNPACKED = {BYTES: None, FLOAT: _ONE_FLOAT, INT: _ONE_INT}
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")
_TOO_LONG = re.compile(rb"[\x80-\xff]{10}")
_CONTINUED = bytes(range(0x80, 0x100))
_MOST_PARTS = 5_000_000  # each takes some 100 bytes here, and as few as 2 in the record


class NoExample(Exception):
    """Also for fields that an Example does not have, which we would lose."""


class Feature(NamedTuple):
    kind: str  # "" if it has no list at all
    runs: list[tuple[int, int]]  # where each of its bytes values, or each run of numbers, is
    length: int


class Example:
    def __init__(self, data: bytes) -> None:
        self.data, self._parts = data, 0
        self.features: dict[str, Feature] = {}
        self.lists: dict[str, list[Feature]] = {}
        for section, *where in self._fields(0, len(data), _FIRST, _SECOND):
            for _, *entry in self._fields(*where, _FIRST):
                name, values = self._entry(*entry)
                if section == _FIRST:
                    self.features[name] = self._feature(values)
                else:
                    steps = (step for value in values for step in self._fields(*value, _FIRST))
                    self.lists[name] = [self._feature([step[1:]]) for step in steps]

    def _fields(self, position: int, stop: int, /, *tags: Any) -> Iterator[tuple[int, int, int]]:
        data = self.data
        while position < stop:
            tag, start = data[position], position + 1
            if tag not in tags or start == stop:
                raise NoExample
            if tag == _ONE_FLOAT:
                position = start + 4
            elif tag != _ONE_INT and data[start] < 0x80:
                start, position = start + 1, start + 1 + data[start]
            elif not (number := _VARINT.match(data, start, stop)):
                raise NoExample
            elif tag == _ONE_INT:
                position = number.end()
            else:
                start, position = number.end(), number.end() + read_varint(data, start)[0]
            if position > stop:
                raise NoExample
            self._parts += 1
            if self._parts > _MOST_PARTS:
                raise BadSample(f"past the limit of {_MOST_PARTS:,} features and unpacked values")
            yield tag, start, position

    def _entry(self, start: int, stop: int, /) -> tuple[str, list[tuple[int, int]]]:
        name, values = b"", []
        for tag, first, last in self._fields(start, stop, _FIRST, _SECOND):
            if tag == _FIRST:
                name = self.data[first:last]
            else:
                values.append((first, last))
        try:
            return name.decode(), values
        except UnicodeDecodeError:
            raise NoExample from None

    def _feature(self, messages: list[tuple[int, int]]) -> Feature:
        data, kind = self.data, ""
        runs: list[tuple[int, int]] = []
        for message in messages:
            for tag, start, stop in self._fields(*message, *_KINDS):
                if kind != _KINDS[tag]:  # the last kind counts, and lists of one kind are joined
                    kind, runs = _KINDS[tag], []
                runs += (run[1:] for run in self._fields(start, stop, _FIRST, _UNPACKED[kind]))
        if kind == FLOAT:
            if any((stop - start) % 4 for start, stop in runs):
                raise NoExample
            return Feature(kind, runs, sum(stop - start for start, stop in runs) // 4)
        if kind == INT:
            if any(a < b and (data[b - 1] > 0x7F or _TOO_LONG.search(data, a, b)) for a, b in runs):
                raise NoExample
            return Feature(
                kind, runs, sum(len(data[a:b].translate(None, _CONTINUED)) for a, b in runs)
            )
        return Feature(kind, runs, len(runs))

    def numbers(self, feature: Feature, kind: str) -> NDArray[Any]:
        limits.check_sample(feature.length * (4 if kind == FLOAT else 8))
        data = b"".join(self.data[start:stop] for start, stop in feature.runs)
        return np.frombuffer(data, "<f4") if kind == FLOAT else _integers(data, feature.length)

    def serialised(self, feature: Feature) -> bytes:
        """Its BytesList, FloatList or Int64List, as protobuf writes it."""
        if feature.kind == BYTES:
            return b"".join(_field(b"\x0a", self.data[start:stop]) for start, stop in feature.runs)
        if not feature.length:
            return b""
        values = self.numbers(feature, feature.kind)
        if feature.kind == FLOAT:
            return _field(b"\x0a", values.tobytes())
        return _field(b"\x0a", b"".join(map(varint, values.view("<u8").tolist())))

    def serialised_list(self, steps: list[Feature]) -> bytes:
        each = (_field(_TAGS[s.kind], self.serialised(s)) if s.kind else b"" for s in steps)
        return b"".join(_field(b"\x0a", step) for step in each)


def varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte, position = data[position], position + 1
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, position


def _field(tag: bytes, data: bytes) -> bytes:
    return tag + varint(len(data)) + data


def _integers(data: bytes, count: int) -> Integers:
    raw = np.frombuffer(data, np.uint8)
    if len(data) == count:
        return raw.astype("<i8")
    if count < 24:
        few = [read_varint(one, 0)[0] % 2**64 for one in _VARINT.findall(data)]
        return np.array(few, "<u8").view("<i8")
    ends = np.flatnonzero(raw < 0x80)
    sizes, values = np.diff(ends, prepend=-1), raw[ends].astype("<u8")
    for back in range(1, int(sizes.max())):
        longer = sizes > back
        values[longer] = values[longer] << 7 | raw[ends[longer] - back] & 0x7F
    return values.view("<i8")
