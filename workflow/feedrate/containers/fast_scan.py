"""A fast path for shards that hold nothing unusual. It gives what the full parsers would."""

import re
from collections.abc import Iterator
from itertools import chain
from operator import ne
from typing import NamedTuple

import numpy as np

from feedrate import limits, native
from feedrate.containers.hidden_files import is_hidden
from feedrate.containers.stream import Stream
from feedrate.containers.tar import NameStats, is_audio, is_image
from feedrate.containers.tar_headers import BLOCK, FILE, Member, after_zeros
from feedrate.records.spans import Integers

_AT_ONCE, _NAME, _BUFFER = 4096, 100, 1 << 18
# A normalised path with a key and an ending. Readers pass over some that start with "__".
_KEY_AND_ENDING = re.compile(
    r"^(?!__)((?:[^./\n][^/\n]*+/)*+[^./\n]++)\.([^/;\n]++)$", re.MULTILINE
)


class TarIndex(NamedTuple):
    data: bytes
    samples: int
    endings: list[str]


def valid_records(stream: Stream) -> Iterator[Integers]:
    """The sizes of a TFRecord file's first records, as long as they pass their CRCs."""
    kernel, buffer, start = native.load("shards"), np.empty(_BUFFER, np.uint8), 0
    while not stream.compression:
        sizes = np.empty(_AT_ONCE, np.int64)
        count = kernel.valid_records(
            stream.fileno(), start, limits.SAMPLE_BYTES, buffer, len(buffer), sizes, len(sizes)
        )
        if not count:
            return
        yield sizes[:count]
        start += int(sizes[:count].sum())


def _plain_members(stream: Stream) -> tuple[str, list[int]] | None:
    """Their names, a line each, and each one's offset and size."""
    if stream.compression:
        return None
    position, places = np.zeros(1, np.int64), np.empty((_AT_ONCE, 2), np.int64)
    kernel, lines, numbers = native.load("shards"), [], []
    count = _AT_ONCE
    while count == _AT_ONCE:
        names = np.zeros(_AT_ONCE * (_NAME + 1) + 1, np.uint8)
        count = kernel.plain_members(
            stream.fileno(), stream.stored_size, position, places, names, _AT_ONCE
        )
        lines.append(str(names.data[: names.tobytes().index(0)], "ascii"))
        numbers += places[:count].ravel().tolist()
    end = int(position[0])
    if stream.at(end, BLOCK) != bytes(BLOCK) or after_zeros(stream, end) is not None:
        return None
    return "".join(lines), numbers


def _is_loose(names: list[str], endings: tuple[str, ...], first: int) -> bool:
    """The endings nearly always decide it. The first sample has `first` of them."""
    media = {ending for ending in {*endings} if is_image(ending) or is_audio(ending)}
    if not media or len({ending in media for ending in endings[:first]}) > 1:
        return False
    stats = NameStats()
    stats.add(Member(name, FILE, 0, 0) for name in names)
    return stats.loose


def tar_index(stream: Stream) -> TarIndex | None:
    """DALI's, if the file is a WebDataset shard that wids reads too, with nothing to remark on."""
    text, numbers = _plain_members(stream) or ("", [])
    names, parts = text.splitlines(), _KEY_AND_ENDING.findall(text)
    if not names or len(parts) < len(names):
        return None
    keys, endings = zip(*parts, strict=True)
    closes = [*map(ne, keys, (*keys[1:], None))]
    if (
        len({*keys}) < sum(closes)
        or len({*text.lower().splitlines()}) < len(names)
        or any(map(is_hidden, {*text.replace("/", "\n").splitlines()}))
        or _is_loose(names, endings, closes.index(True) + 1)
    ):
        return None
    breaks = map(" \n".__getitem__, closes)
    entries = zip(endings, numbers[::2], numbers[1::2], names, breaks, strict=True)
    lines = "%s %d %d %s%s" * len(names) % (*chain.from_iterable(entries),)
    return TarIndex(f"v1.2 {sum(closes)}\n{lines}".encode(), sum(closes), [*dict.fromkeys(endings)])
