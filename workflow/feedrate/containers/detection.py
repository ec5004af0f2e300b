"""Tells a container's files from others, and opens them."""

import re
from pathlib import Path

from feedrate.containers import recordio, tar, tfrecord
from feedrate.containers.stream import Stream
from feedrate.errors import FeedrateError, quoted
from feedrate.media import images, signatures

CONTAINERS = {"tar": tar.CONTAINER, "tfrecord": tfrecord.CONTAINER, "recordio": recordio.CONTAINER}
_HEAD = 1024


def open_as(container: str, path: str | Path) -> Stream:
    """An empty stream passes, unless it should be a tar file."""
    is_start = CONTAINERS[container].is_start
    stream = Stream(path, is_start)
    try:
        head = stream.at(0, _HEAD)
    except FeedrateError:
        stream.close()
        if stream.compression in ("gzip", "zstd"):
            raise
        # Two bytes were too few to tell zlib by.
        raise mismatch(container, path, signatures.head(Path(path))) from None
    if is_start(head) or (not head and container != "tar"):
        return stream
    stream.close()
    raise mismatch(container, path, head, stream.compression)


def mismatch(container: str, path: str | Path, head: bytes, compression: str = "") -> FeedrateError:
    found = signatures.describe_bytes(head) + (f", in {compression}" if compression else "")
    if signatures.by_content(head) == container or found.startswith("bytes"):
        found += ", with no sound header at offset 0"
    return FeedrateError(
        f"{quoted(path)}: expected a {CONTAINERS[container].title} file, but found {found}."
    )


def starts_like(container: str, path: Path) -> bool:
    is_start = CONTAINERS[container].is_start
    try:
        with Stream(path, is_start) as stream:
            head = stream.at(0, _HEAD)
    except FeedrateError:
        head = signatures.head(path, _HEAD)
    return is_start(head) and any(head)


def is_shard(container: str, path: Path) -> bool:
    """By its name, or where that does not tell, by its first bytes."""
    if named := signatures.by_name(path.name):
        return named == container
    if images.named_like_other(path.name) or path.suffix in (".idx", ".index"):
        return False
    # A damaged one of these must be an error, and not pass for some other file.
    numbered = container == "tfrecord" and re.search(r"-\d+-of-\d+(\.gz)?$", path.name)
    return bool(numbered) or starts_like(container, path)
