"""Runs the user's chain of functions on each record, before it is stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from feedrate import usercode
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.records.fields import CLIPS
from feedrate.sources.kinds.python import call, flattened
from feedrate.sources.reading import Blob, Block, Incoming, Part, Reading, Skip, Value
from feedrate.sources.scan.list_records import Dropped
from feedrate.sources.scan.staging import check_media, read_part, values_of


def transformed(
    items: Iterable[Incoming | Skip], functions: Sequence[str], reading: Reading
) -> Iterator[Incoming | Skip]:
    for text in functions:
        reading.watch(usercode.file_of(usercode.locate(text)))
    chain = [(text.rpartition("/")[2], usercode.load(text)) for text in functions]
    if stated := reading.schema:  # the functions may change any field
        reading.schema, reading.classes, reading.content = None, stated.classes, stated.content
        reading.varying |= {f.name for f in stated.fields if f.kind == "array" and f.shape is None}
    for item in items:
        if isinstance(item, Incoming):
            item = replace(item, values=partial(_apply, chain, item, reading))
        yield item


def _loaded(value: Value, reading: Reading) -> Any:
    if isinstance(value, Block):
        reading.watch(value.part.path)
        return np.frombuffer(bytearray(read_part(*value.part)), value.dtype).reshape(value.shape)
    if not isinstance(value, Blob):
        return value
    if isinstance(data := value.data, Part):
        reading.watch(data.path)
        data = read_part(*data)
    # A bad file is no fault of the user's functions.
    check_media(data, value.expect, value.media, value.dimensions)
    return data


def _apply(
    chain: Sequence[tuple[str, Callable[..., Any]]], item: Incoming, reading: Reading
) -> dict[str, Value]:
    given, loaded, broken = values_of(item), {}, {}
    for name, value in given.items():
        try:
            loaded[name] = _loaded(value, reading)
        except BadSample:
            if reading.content != CLIPS:
                raise
            broken[name] = value  # the frame goes on without it, and the check lists it as bad
    record: Any = {"name": item.name} | loaded
    shown = quoted(item.name)
    for text, function in chain:
        record = call(partial(function, dict(record)), f"{text} failed on {shown}")
        if record is None:
            if reading.content == CLIPS:
                raise FeedrateError(
                    f"{text} dropped the frame {shown}, which would join its "
                    "neighbours. Return an empty dict instead."
                )
            raise Dropped(f"dropped by {text}")
        if not isinstance(record, Mapping):
            raise FeedrateError(
                f"{text} gave a {type(record).__name__} for {shown}. "
                "It must return a dict, or None to drop the sample."
            )
    # Bytes that are untouched stay in their file, and keep their media type.
    same = {
        n: given[n]
        for n in record
        if n in loaded and isinstance(given[n], Blob) and record[n] is loaded[n]
    }
    kept = {name: v for name, v in record.items() if name != "name" or "name" in given}
    return flattened(kept | same, f"{shown}, after the transforms") | broken
