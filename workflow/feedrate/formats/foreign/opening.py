"""Tells a container's files from others, and opens them."""

import re
from pathlib import Path

from feedrate.errors import FeedrateError, quoted
from feedrate.formats import foreign
from feedrate.formats.foreign.stream import Stream
from feedrate.sources import images, signatures

_HEAD = 1024


def open_as(container: str, path: str | Path) -> Stream:
    """An empty stream passes, unless it should be a tar file."""
    is_start = foreign.load(container).is_start
    stream = Stream(path, is_start)
    try:
        head, packed = stream.at(0, _HEAD), stream.compression
    except FeedrateError:
        stream.close()
        if stream.compression == "gzip":
            raise
        head, packed = signatures.head(Path(path)), ""  # two bytes were too few to tell zlib by
    else:
        if is_start(head) or (not head and container != "tar"):
            return stream
    stream.close()
    raise mismatch(container, path, head, packed)


def mismatch(container: str, path: str | Path, head: bytes, packed: str = "") -> FeedrateError:
    found = signatures.in_words(head) + f", in {packed}" * bool(packed)
    if signatures.by_content(head) == container or found.startswith("bytes"):
        found += ", with no sound header at offset 0"
    return FeedrateError(
        f"{quoted(path)}: expected a {foreign.CONTAINERS[container]} file, but found {found}."
    )


def starts_like(container: str, path: Path) -> bool:
    is_start = foreign.load(container).is_start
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
