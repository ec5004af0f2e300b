"""MXNet's RecordIO, whose own library is no longer maintained."""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from feedrate.adapters.readers.base import Record
from feedrate.adapters.readers.shards import to_npy

_RECORD_MAGIC, _IR_HEADER = bytes.fromhex("0a23d7ce"), 24


def recordio_frames(file: BinaryIO) -> Iterator[bytes]:
    """A record that holds the magic number was cut there, and is joined again."""
    pieces: list[bytes] = []
    while (head := file.read(8))[:4] == _RECORD_MAGIC:
        kind, length = divmod(int.from_bytes(head[4:], "little"), 1 << 29)
        pieces.append(file.read(length))
        if len(pieces[-1]) < length:
            break
        if kind in (0, 3):
            file.read(-length % 4)
            yield _RECORD_MAGIC.join(pieces)
            pieces = []
    raise EOFError("a RecordIO shard is damaged or cut short")


def recordio_offset(lines: list[bytes], record: int) -> int:
    return int(lines[record].split()[1])


def packed_fields(data: bytes, fields: int, places: list[int]) -> Record:
    """After MXNet's header come the lengths of all fields, and then their bytes."""
    values, at = list[Any](), _IR_HEADER + 8 * fields
    for length in struct.unpack_from(f"<{fields}q", data, _IR_HEADER):
        values.append(None if length < 0 else memoryview(data)[at : (at := at + length)])
    return [values[place] for place in places]


def mxnet_record(data: bytes, parts: list[str]) -> Record:
    """Its header has a label, or says how many follow it. A part is "body", "labels" or "npy"."""
    start = _IR_HEADER + 4 * int.from_bytes(data[:4], "little")
    found: dict[str, Any] = {"body": memoryview(data)[start:]}
    found["labels"] = data[_IR_HEADER:start] or data[4:8]
    if "npy" in parts:
        found["npy"] = to_npy(np.frombuffer(found["labels"], "<f4"))
    return [found[part] for part in parts]
