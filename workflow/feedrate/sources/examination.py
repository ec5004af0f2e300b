"""Reads, checks and hashes the images of a source."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from feedrate import limits
from feedrate.durable import checksum
from feedrate.errors import BadSample
from feedrate.sequences import batched, in_order
from feedrate.sources import images
from feedrate.storage import AT_ONCE, Location, S3Path

_CHUNK = 32  # handing a tiny image to a thread costs more than examining it


class Finding(NamedTuple):
    path: str
    defect: str = ""
    size: int = 0
    checksum: str = ""
    media: str = ""


def examine(root: Location, paths: Iterable[str], count: int, threads: int) -> Iterator[Finding]:
    """A finding for each of about `count` paths, in their order."""
    if isinstance(root, S3Path):
        chunk, threads = 1, max(threads, AT_ONCE)
    else:
        chunk = max(1, min(_CHUNK, count // (4 * threads)))
    for findings in in_order(partial(_examine_all, root), batched(paths, chunk), threads):
        yield from findings


def _examine_all(root: Location, paths: Iterable[str]) -> list[Finding]:
    return [_examine(root, path) for path in paths]


def _examine(root: Location, path: str) -> Finding:
    try:
        data = _read(root, path)
    except OSError as error:
        return Finding(path, f"cannot be read: {error.strerror}")
    except BadSample as error:
        return Finding(path, str(error))
    if defect := images.defect(data):
        return Finding(path, defect)
    return Finding(path, "", len(data), checksum(data), images.media_of(data) or "")


def _read(root: Location, path: str) -> bytes:
    if isinstance(root, S3Path):
        return (root / path).read_bytes()
    with open(f"{root}/{path}", "rb", buffering=0) as file:
        limits.check_sample(os.fstat(file.fileno()).st_size)
        return file.readall()
