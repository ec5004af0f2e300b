"""What kind of source a file is, by its first bytes or by its name."""

import re
import zlib
from contextlib import suppress
from pathlib import Path

import google_crc32c

from feedrate.errors import FeedrateError, quoted
from feedrate.media import audio, images, video
from feedrate.storage import Readable, read_range, size_of

ZSTD = b"\x28\xb5\x2f\xfd"
_HEAD_BYTES, _ZSTD_BLOCKS = 1 << 16, 1 << 18
_NAME_PATTERNS = {
    "tar": r"\.(tar|tgz|tzst)",
    "tfrecord": r"\.(tfrecords?|tfrec|record)(-\d+(-of-\d+)?)?",
    "recordio": r"\.rec",
    "arrays": r"\.(npy|npz|h5|hdf5|hdf|idx\d)|idx\d-ubyte|/"
    r"|^(data_batch_\d|test_batch)(\.bin)?|^(train|val|test)\.bin",
    "table": r"\.(parquet|arrow|feather|csv|tsv|jsonl|ndjson|lst|txt)|\.json(?=\.(gz|zst))",
}
_MAGIC_BYTES = {
    "recordio": rb"\x0a\x23\xd7\xce",
    "arrays": rb"\x93NUMPY|\x89HDF\r\n|PK\x03\x04.{26}[^\0]+?\.npy"
    rb"|\0\0[\x08\x09\x0b-\x0e][\x01-\x06]",
    "table": rb"PAR1|ARROW1",
}


def by_name(path: str) -> str | None:
    if images.named_like_image(path):
        return "folder"
    if audio.named_like_audio(path):
        return "audio"
    if video.named_like_video(path):
        return "video"
    name = "/" if path.endswith("/") else path.rpartition("/")[2].lower()
    return next(
        (k for k, end in _NAME_PATTERNS.items() if re.search(rf"({end})(\.gz|\.zstd?)?$", name)),
        None,
    )


def head(path: Readable, size: int = _HEAD_BYTES) -> bytes:
    """A file's first bytes, after any gzip or zstd. None of them, if it cannot be read."""
    try:
        data = read_range(path, 0, size)
        if data.startswith(ZSTD):
            return _zstd_head(read_range(path, 0, size + _ZSTD_BLOCKS), size)
        return (
            zlib.decompressobj(31).decompress(data, size) if data[:3] == b"\x1f\x8b\x08" else data
        )
    except (OSError, zlib.error):
        return b""


def _zstd_head(data: bytes, size: int) -> bytes:
    import pyarrow as pa

    stream, pieces = pa.CompressedInputStream(pa.BufferReader(data), "zstd"), []
    with suppress(OSError):  # it ends where we stopped reading
        for _ in range(0, size, 512):
            pieces.append(stream.read(512))
    return b"".join(pieces)[:size]


def by_content(data: bytes) -> str | None:
    crc = google_crc32c.value(data[:8])
    if data[8:12] == (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little"):
        return "tfrecord"
    if data[257:262] == b"ustar":
        return "tar"
    return next((kind for kind, start in _MAGIC_BYTES.items() if re.match(start, data, re.S)), None)


def json_sample(path: Readable) -> bytes:
    """Its start, middle and end, as the file may be too large to parse at every run."""
    try:
        size = size_of(path)
        starts = (_HEAD_BYTES, 2 * _HEAD_BYTES)
        if size > 3 * _HEAD_BYTES:
            starts = (size // 2, size - _HEAD_BYTES)
        data = head(path) + b"".join(read_range(path, n, _HEAD_BYTES) for n in starts if n < size)
    except OSError:
        return b""
    return data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")  # UTF-16 too


def of_json(path: Readable) -> str | None:
    data = json_sample(path)
    keys = {key.decode() for key in re.findall(rb'"(\w+)"\s*:', data)}
    if not data.startswith(b"{") or re.search(rb"\}[ \t\r]*\n\s*\{", data):  # or JSON Lines
        return None
    if "ann" in keys and ("type" in keys or any(key.endswith("_rel_path") for key in keys)):
        return "clips"
    boxes = {"images", "bbox", "category_id"} <= keys
    return "coco" if boxes or ("categories" in keys and {"images", "annotations"} & keys) else None


def describe_bytes(data: bytes) -> str:
    """What some bytes are, for a message that says what was expected instead."""
    kinds = {"tar": "a tar file", "tfrecord": "a TFRecord file", "recordio": "a RecordIO file"}
    kinds |= {
        "arrays": "a file of arrays",
        "table": "an Arrow file" if data[:1] == b"A" else "a Parquet file",
    }
    if not data:
        return "an empty file"
    if kind := by_content(data):
        return kinds[kind]
    if media := images.media_of(data) or audio.media_of(data) or video.container_of(data):
        return f"a {media.upper()} file"
    for start, words in (
        (images.HTML_START, "an HTML page"),
        (images.LFS_START, "a Git LFS pointer (run git lfs pull)"),
        (rb"PK\x03\x04", "a zip file"),
        (rb"BZh|\xfd7zXZ", "a file compressed with other than gzip or zstd"),
        (re.escape(ZSTD), "a file compressed with zstd"),
        (rb"\x80[\x02-\x05]", "a pickle, which we never open"),
        (rb"[\t\n\r -~]{1,64}$|[\t\n\r -~]{64}", "text"),
    ):
        if re.match(start, data):
            return words
    return f"bytes that start with {data[:8].hex(' ')}"


def wrong_file_type(path: Path, expected: str) -> FeedrateError:
    found = describe_bytes(head(path))
    return FeedrateError(f"{quoted(path)}: expected {expected}, but found {found}.")
