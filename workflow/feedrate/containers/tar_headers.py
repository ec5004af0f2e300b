"""The members of a tar file, from its headers alone: V7, USTAR, GNU and pax."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from feedrate import limits
from feedrate.containers.stream import Stream
from feedrate.errors import BadSample, quoted

BLOCK = 512
FILE, HARD_LINK, SYMBOLIC_LINK, SPECIAL = "file", "hard link", "symbolic link", "special"

_KINDS = {b"1": HARD_LINK, b"2": SYMBOLIC_LINK} | dict.fromkeys((b"0", b"\0", b"7"), FILE)
_WITHOUT_DATA = b"123456"
_LONG = {b"L": "path", b"K": "linkpath"}
_LARGEST_EXTENSION = 1 << 22
_LARGEST_PADDING = 1 << 26
_OCTAL = re.compile(rb" *([0-7]*)(?:[ \0]|$)")
_PAX_LINE = re.compile(rb"([0-9]{1,9}) ([^=]*)=")


class Member(NamedTuple):
    name: str  # as written
    kind: str
    offset: int  # of its data
    size: int
    link: str = ""
    simple: bool = True  # its own header says all of this
    appended: bool = False  # it follows an end mark, as after `cat a.tar b.tar`


def _number(field: bytes) -> int:
    """Negative if it is none."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    match = _OCTAL.match(field)
    return int(match[1] or b"0", 8) if match else -1


def is_header(block: bytes) -> bool:
    if len(block) < BLOCK:
        return False
    counted, stated = block[:148] + block[156:BLOCK], _number(block[148:156])
    total = sum(counted.replace(b"\0", b"")) + 8 * ord(" ")
    # Some old programs add the bytes up as signed.
    return stated > 0 and (stated == total or stated == total - 256 * sum(b > 127 for b in counted))


def _text(field: bytes) -> str:
    return os.fsdecode(field.partition(b"\0")[0])


def _pax(stream: Stream, start: int, data: bytes) -> dict[str, str]:
    found, position, data = {}, 0, data.rstrip(b"\0")
    while position < len(data):
        line = _PAX_LINE.match(data, position)
        end = position + int(line[1]) if line else 0
        if not line or end <= line.end() or data[end - 1 : end] != b"\n":
            raise stream.error(f"the pax header at offset {start} is damaged")
        found[_text(line[2])], position = _text(data[line.end() : end - 1]), end
    return found


def after_zeros(stream: Stream, start: int) -> int | None:
    """Where the next header is. Reading on to the end also makes gzip check its CRC."""
    position = start
    while data := stream.at(position, 1 << 16):
        if rest := len(data.lstrip(b"\0")):
            return position + (len(data) - rest) // BLOCK * BLOCK
        if (position := position + len(data)) - start > _LARGEST_PADDING:
            raise stream.error(f"the zeros from offset {start} on are past the limit of 64 MiB")
    return None


def members(stream: Stream) -> Iterator[Member]:
    """All but the folders. A member is yielded before the stream moves past its data."""
    position, appended, last = 0, False, ""
    extended: dict[str, str] = {}
    while True:
        start, header = position, stream.at(position, BLOCK)
        if len(header) < BLOCK:
            after = f", in or after {quoted(last)}" if last else ""
            raise stream.error(f"it is cut short: there is no header at offset {start}{after}")
        if not any(header) and not extended:
            if (following := after_zeros(stream, start)) is None:
                return
            position, appended = following, True
            continue
        if not is_header(header) or (size := _number(header[124:136])) < 0:
            raise stream.error(f"the header at offset {start} fails its checksum")
        flag, offset = header[156:157], start + BLOCK
        if flag in b"xXgLK":
            if size > _LARGEST_EXTENSION or len(extended) > limits.FIELDS:
                raise stream.error(f"the long header at offset {start} is past the limit of 4 MiB")
            data = stream.exactly(offset, size)
            if flag != b"g":
                extended |= (
                    {_LONG[flag]: _text(data)} if flag in _LONG else _pax(stream, start, data)
                )
        else:
            member = _member(stream, header, offset, size, extended)
            size, last, extended = member.size, member.name, {}
            if flag not in b"5DV" and not (member.name.endswith("/") and not size):
                yield member._replace(appended=appended)
        position = offset + size + -size % BLOCK


def _member(
    stream: Stream, header: bytes, offset: int, size: int, extended: dict[str, str]
) -> Member:
    flag, short = header[156:157], _text(header[:100])
    prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else ""
    name = extended.get("path") or (f"{prefix}/{short}" if prefix else short)
    where = f"{quoted(name[:200])} at offset {offset - BLOCK}"
    if flag in b"SM" or any(key.startswith("GNU.sparse") for key in extended):
        raise stream.error(
            f"{where} is sparse, or part of another volume. Pack it as a whole file."
        )
    if "size" in extended:
        if not re.fullmatch(r"[0-9]{1,18}", extended["size"]):
            raise stream.error(f"{where} states a size that is no number")
        size = int(extended["size"])
    size = 0 if flag in _WITHOUT_DATA else size
    if stream.compression:
        try:  # to pass over it, all of it would have to be inflated
            limits.check_sample(size)
        except BadSample as error:
            raise stream.error(f"{where} inflates to {error}") from None
    elif offset + size > stream.stored_size:
        raise stream.error(f"it is cut short: {where} states {size:,} bytes")
    link = extended.get("linkpath") or _text(header[157:257])
    simple = name == short and "size" not in extended and flag != b"7"
    return Member(name, _KINDS.get(flag, SPECIAL), offset, size, link, simple)
