"""What a JPEG's header says, read without a decoder."""

from typing import NamedTuple

from feedrate.durable import Buffer

_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_DCT_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
_APP1, _SCAN = 0xE1, 0xDA


class Header(NamedTuple):
    # libjpeg ignores a scale for lossless JPEG, and then writes past the end of the smaller buffer
    # that its caller made. Never ask it to shrink an image for which this is false.
    scalable: bool
    exif: Buffer


def read_header(data: Buffer) -> Header:
    """Bytes that are no JPEG are not scalable, and have no EXIF."""
    frames, exif = [], None
    position = 2 if data[:2] == b"\xff\xd8" else len(data)
    while position + 4 < len(data) and data[position] == 0xFF:
        marker = data[position + 1]
        if marker == _SCAN:
            break
        if marker == 0xFF:  # a fill byte
            position += 1
            continue
        end = position + 2 + (data[position + 2] << 8 | data[position + 3])
        if marker in _FRAMES:
            frames.append(marker in _DCT_FRAMES and data[position + 4] == 8)
        elif marker == _APP1 and exif is None and data[position + 4 : position + 10] == b"Exif\0\0":
            exif = memoryview(data)[position + 4 : end]
        position = end
    return Header(frames == [True], exif or b"")
