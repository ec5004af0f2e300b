"""The index files of DALI, wids and MXNet."""

import json
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from feedrate.containers import fast_scan, tfrecord
from feedrate.containers.stream import Stream
from feedrate.containers.tar_headers import Member
from feedrate.containers.tfrecord import HEAD, TAIL


def number_pairs(line: bytes, firsts: ArrayLike, seconds: ArrayLike) -> bytes:
    """The lines of an index, formatted in one call."""
    pairs = np.stack([firsts, seconds], axis=1)
    return line * len(pairs) % tuple(pairs.ravel().tolist())


def wids_index(files: Sequence[tuple[str, int, int]]) -> bytes:
    """From each file's name, samples and size."""
    entries = [{"url": name, "nsamples": count, "filesize": size} for name, count, size in files]
    content = {"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": entries}
    return json.dumps(content, indent=1).encode()


def tar_index(samples: Sequence[Iterable[tuple[str, Member]]]) -> bytes:
    """From the name that each member is to have as a component. DALI splits lines at blanks."""
    lines = [f"v1.2 {len(samples)}"]
    for sample in samples:
        names = ((ext, m, re.sub(r"\s", "_", m.name, flags=re.ASCII)) for ext, m in sample)
        lines.append(" ".join(f"{ext} {m.offset} {m.size} {name}" for ext, m, name in names))
    return "\n".join([*lines, ""]).encode(errors="surrogateescape")


def tfrecord_index(stream: Stream) -> bytes:
    lines, done = [], 0
    for sizes in fast_scan.valid_records(stream):
        lines.append(number_pairs(b"%d %d\n", done + sizes.cumsum() - sizes, sizes))
        done += int(sizes.sum())
    for start, length in tfrecord.frames(stream, done):
        tfrecord.data_at(stream, start, length)  # its readers never check the CRC
        lines.append(b"%d %d\n" % (start, HEAD + length + TAIL))
    return b"".join(lines)


def combined_index(files: Sequence[tuple[Sequence[int], int]]) -> bytes:
    """From the starts of each .rec file's records, and its size."""
    lines: list[bytes] = []
    before = 0
    for starts, size in files:
        lines += [b"%d\t%d\n" % (n, before + start) for n, start in enumerate(starts, len(lines))]
        before += size
    return b"".join(lines)
