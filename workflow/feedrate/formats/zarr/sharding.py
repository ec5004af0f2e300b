"""A file of the `sharding_indexed` codec: chunks, then each one's offset and size, then a CRC."""

import struct
from collections.abc import Sequence

import google_crc32c

from feedrate.errors import FeedrateError, quoted
from feedrate.storage import Location, read_range, size_of

_ENTRY = struct.Struct("<QQ")
_EMPTY = b"\xff" * _ENTRY.size


def _crc(entries: bytes) -> bytes:
    return google_crc32c.value(entries).to_bytes(4, "little")


def pack_index(places: Sequence[tuple[int, int]], per_file: int) -> bytes:
    entries = b"".join(_ENTRY.pack(*place) for place in places) + _EMPTY * (per_file - len(places))
    return entries + _crc(entries)


def read_index(path: Location, per_file: int) -> bytes:
    size = per_file * _ENTRY.size + 4
    index = read_range(path, max(0, size_of(path) - size), size)
    if len(index) != size or index[-4:] != _crc(index[:-4]):
        raise FeedrateError(f"{quoted(path)} is damaged or cut short: its index fails its CRC")
    return index


def look_up(index: bytes, slot: int) -> tuple[int, int]:
    return _ENTRY.unpack_from(index, slot * _ENTRY.size)
