"""What kind of source a file is, by its first bytes or by its name."""

import re
import zlib

import google_crc32c

from feedrate.sources import audio, images
from feedrate.storage import Location, read_range, size_of

_HEAD = 1 << 16
_NAMES = {
    "tar": r"\.(tar|tgz)",
    "tfrecord": r"\.(tfrecords?|tfrec|record)(-\d+(-of-\d+)?)?",
    "recordio": r"\.rec",
    "arrays": r"\.(npy|npz|h5|hdf5|hdf|idx\d)|idx\d-ubyte|/"
    r"|^(data_batch_\d|test_batch)(\.bin)?|^(train|test)\.bin",
    "table": r"\.(parquet|csv|tsv|jsonl|ndjson|lst|txt)",
}
_STARTS = {
    "recordio": rb"\x0a\x23\xd7\xce",
    "arrays": rb"\x93NUMPY|\x89HDF\r\n|PK\x03\x04.{26}[^\0]+?\.npy"
    rb"|\0\0[\x08\x09\x0b-\x0e][\x01-\x06]",
    "table": rb"PAR1",
}


def by_name(path: str) -> str | None:
    if images.named_like_image(path):
        return "folder"
    if audio.named_like_audio(path):
        return "audio"
    name = "/" if path.endswith("/") else path.rpartition("/")[2].lower()
    return next((k for k, end in _NAMES.items() if re.search(rf"({end})(\.gz)?$", name)), None)


def head(path: Location, size: int = _HEAD) -> bytes:
    """A file's first bytes, after any gzip. None of them, if it cannot be read."""
    try:
        data = read_range(path, 0, size)
        return (
            zlib.decompressobj(31).decompress(data, size) if data[:3] == b"\x1f\x8b\x08" else data
        )
    except (OSError, zlib.error):
        return b""


def by_content(data: bytes) -> str | None:
    crc = google_crc32c.value(data[:8])
    if data[8:12] == (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little"):
        return "tfrecord"
    if data[257:262] == b"ustar":
        return "tar"
    return next((kind for kind, start in _STARTS.items() if re.match(start, data, re.S)), None)


def json_sample(path: Location) -> bytes:
    """Its start, middle and end, as the file may be too large to parse at every run."""
    try:
        size = size_of(path)
        starts = (0, size // 2, size - _HEAD) if size > 3 * _HEAD else (0, _HEAD, 2 * _HEAD)
        data = head(path) + b"".join(read_range(path, at, _HEAD) for at in starts[1:] if at < size)
    except OSError:
        return b""
    return data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")  # UTF-16 too


def of_json(path: Location) -> str | None:
    data = json_sample(path)
    keys = {key.decode() for key in re.findall(rb'"(\w+)"\s*:', data)}
    if not data.startswith(b"{") or re.search(rb"\}[ \t\r]*\n\s*\{", data):  # or JSON Lines
        return None
    if "ann" in keys and ("type" in keys or any(key.endswith("_rel_path") for key in keys)):
        return "clips"
    boxes = {"images", "bbox", "category_id"} <= keys
    return "coco" if boxes or ("categories" in keys and {"images", "annotations"} & keys) else None


def in_words(data: bytes) -> str:
    """What some bytes are, for a message that says what was expected instead."""
    kinds = {"tar": "a tar file", "tfrecord": "a TFRecord file", "recordio": "a RecordIO file"}
    kinds |= {"arrays": "a file of arrays", "table": "a Parquet file"}
    if not data:
        return "an empty file"
    if kind := by_content(data):
        return kinds[kind]
    if media := images.media_of(data) or audio.media_of(data):
        return f"a {media.upper()} file"
    for start, words in (
        (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", "an HTML page"),
        (rb"version https://git-lfs", "a Git LFS pointer (run git lfs pull)"),
        (rb"PK\x03\x04", "a zip file"),
        (rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd", "a file compressed with other than gzip"),
        (rb"\x80[\x02-\x05]", "a pickle, which we never open"),
        (rb"[\t\n\r -~]{1,64}$|[\t\n\r -~]{64}", "text"),
    ):
        if re.match(start, data):
            return words
    return f"bytes that start with {data[:8].hex(' ')}"
