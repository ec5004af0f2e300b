"""TFRecord. The `tfrecord` package opens only whole files, so this reads frames, and it parses."""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from tfrecord import example_pb2

from feedrate.adapters.readers.base import Record
from feedrate.adapters.readers.shards import to_npy


def tfrecord_frames(file: BinaryIO) -> Iterator[bytes]:
    while head := file.read(12):
        data = file.read(int.from_bytes(head[:8], "little"))
        if len(file.read(4)) < 4:
            raise EOFError("a TFRecord shard is cut short")
        yield data


def tfrecord_offset(lines: list[bytes], record: int) -> int:
    return int(lines[record].split()[0])


def bytes_features(data: bytes, names: list[str]) -> Record:
    found = example_pb2.Example.FromString(data).features.feature
    return [found[name].bytes_list.value[0] if name in found else None for name in names]


class Feature(NamedTuple):
    """One of the user's own shards."""

    name: str
    kind: str  # "bytes", "float" or "int64"
    form: str  # "one" value, a list, or a sequence: of "steps" of one size, or "ragged"
    shape: tuple[int, ...]
    takes_empty: bool  # an empty list is its value, and not a lack of one
    as_npy: bool


def _feature_value(example: Any, wanted: Feature) -> Any:
    dtype, values_of = "<f4" if wanted.kind == "float" else "<i8", f"{wanted.kind}_list"
    if wanted.form in ("steps", "ragged"):
        steps = example.feature_lists.feature_list.get(wanted.name)
        if steps is None or wanted.form == "ragged":
            return steps and steps.SerializeToString()
        return np.array([getattr(step, values_of).value[:] for step in steps.feature], dtype)
    if (feature := example.context.feature.get(wanted.name)) is None:
        return None
    if not (values := getattr(feature, values_of).value):
        other = feature.WhichOneof("kind")
        has_other = other and getattr(feature, other).value
        if wanted.form == "one" or not wanted.takes_empty or has_other:
            return None
    if wanted.kind == "bytes":
        return values[0] if wanted.form == "one" else feature.bytes_list.SerializeToString()
    return np.array(values[:], dtype)


def any_features(data: bytes, features: list[Feature]) -> Record:
    example, values = example_pb2.SequenceExample.FromString(data), []
    for feature in features:
        if isinstance(value := _feature_value(example, feature), np.ndarray):
            value = to_npy(value.reshape(feature.shape)) if feature.as_npy else value.tobytes()
        values.append(value)
    return values
