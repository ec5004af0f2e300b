"""The zip store: a ZIP64 file of stored members, with no times.

`zipfile` cannot write it, since shards are written side by side as pieces. A member's header holds
no offset, so the pieces can be joined as they are, and only the directory needs them all. A piece
is deleted once it is joined, and a journal says where it went, for a rerun.
"""

import struct
import zipfile
import zlib
from dataclasses import replace
from itertools import chain

import xxhash

from feedrate import durable
from feedrate.durable import Buffer, Sink, StoredFile
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.spec import Receipts, WritePlan, WrittenShard, files_are_whole
from feedrate.formats.zarr.index import index_entries
from feedrate.formats.zarr.layout import ARCHIVE, is_zipped
from feedrate.records.shards import Shard
from feedrate.storage import delete

_VERSION, _MADE_ON_UNIX = 45, 3 << 8
_FIRST_DAY = 0x21  # 1 January 1980
_FILE_MODE = 0o100644 << 16
_IN_ZIP64 = 0xFFFFFFFF  # stands for a number that the ZIP64 field holds
_HEADER_SIZE = 50  # of a member, without its name
_JOURNAL = "joined.json"


def _shared(name: str, crc: int, extra: bytes) -> bytes:
    """What a member's header and its entry in the directory have in common."""
    sizes = (_IN_ZIP64, _IN_ZIP64, len(name), len(extra))
    return struct.pack("<5H3I2H", _VERSION, 0, zipfile.ZIP_STORED, 0, _FIRST_DAY, crc, *sizes)


def _zip64(*numbers: int) -> bytes:
    return struct.pack(f"<2H{len(numbers)}Q", 1, 8 * len(numbers), *numbers)


def write_member(sink: Sink, name: str, data: Buffer) -> tuple[str, int, int]:
    crc, extra = zlib.crc32(data), _zip64(len(data), len(data))
    sink.write(b"PK\3\4" + _shared(name, crc, extra) + name.encode() + extra)
    sink.write(data)
    return name, len(data), crc


def _find(plan: WritePlan, piece: StoredFile) -> tuple[StoredFile, int]:
    """The piece under the name of the file that now holds it, and its offset there."""
    offsets = durable.read_json(plan.work / _JOURNAL) or {}
    if piece.name in offsets and not (plan.folder / piece.name).exists():
        return replace(piece, name=ARCHIVE), offsets[piece.name]
    return piece, 0


def is_whole(plan: WritePlan, shard: Shard, written: WrittenShard) -> bool:
    if not is_zipped(plan.layout):
        return files_are_whole(plan, shard, written)
    return durable.is_intact(plan.folder, *_find(plan, written.files[0]))


def join_shards(plan: WritePlan, written: Receipts) -> StoredFile | None:
    if not is_zipped(plan.layout):
        return None
    offsets = {}
    with durable.storing(plan.folder, ARCHIVE) as sink:
        for piece in (written(shard).files[0] for shard in plan.shards):
            offsets[piece.name], (found, offset) = sink.offset, _find(plan, piece)
            path, digest = plan.folder / found.name, xxhash.xxh3_64()
            for block in durable.read_blocks(path, offset, piece.size):
                digest.update(block)
                sink.write(block)
            if digest.hexdigest() != piece.checksum:
                raise FeedrateError(f"{quoted(path)} differs from what was written")
        _write_tail(plan, written, sink)
    durable.write_json(plan.work / _JOURNAL, offsets)
    delete(plan.folder, offsets)
    return sink.stored


def _write_tail(plan: WritePlan, written: Receipts, sink: Sink) -> None:
    """What follows the chunks: the columns, the metadata, and the directory."""
    rest = [write_member(sink, name, data) for name, data in index_entries(plan)]
    chunks = (member for shard in plan.shards for member in written(shard).members)
    start, offset, count = sink.offset, 0, 0
    for name, size, crc in chain(chunks, rest):
        extra = _zip64(size, size, offset)
        sink.write(b"PK\1\2" + struct.pack("<H", _MADE_ON_UNIX | _VERSION))
        sink.write(_shared(name, crc, extra) + struct.pack("<3H2I", 0, 0, 0, _FILE_MODE, _IN_ZIP64))
        sink.write(name.encode() + extra)
        offset, count = offset + _HEADER_SIZE + len(name) + size, count + 1
    end = sink.offset
    directory = (count, count, end - start, start)
    sink.write(b"PK\6\6" + struct.pack("<Q2H2I4Q", 44, _VERSION, _VERSION, 0, 0, *directory))
    sink.write(b"PK\6\7" + struct.pack("<IQI", 0, end, 1))
    sink.write(b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 0xFFFF, 0xFFFF, _IN_ZIP64, _IN_ZIP64, 0))


def read_directory(path: str) -> dict[str, tuple[int, int]]:
    """Where each member's bytes are, and how many."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                m.filename: (m.header_offset + _HEADER_SIZE + len(m.filename), m.file_size)
                for m in archive.infolist()
            }
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise FeedrateError(f"{quoted(path)} is damaged or cut short ({error})") from None
