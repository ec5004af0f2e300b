"""A short cut for shards that hold nothing unusual. It gives what the full parsers would."""

import re
from collections.abc import Iterator
from itertools import chain
from operator import ne
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate import limits, native
from feedrate.formats.foreign.grouping import Looks, is_picture, is_sound
from feedrate.formats.foreign.members import BLOCK, FILE, Member, after_zeros
from feedrate.formats.foreign.stream import Stream
from feedrate.sources.entries import is_hidden

_AT_ONCE, _NAME, _BUFFER = 4096, 100, 1 << 18
# A tidy path, of a name with a key and an ending. Readers pass over some that start with "__".
_KEY_AND_ENDING = re.compile(
    r"^(?!__)((?:[^./\n][^/\n]*+/)*+[^./\n]++)\.([^/;\n]++)$", re.MULTILINE
)


class TarIndex(NamedTuple):
    data: bytes
    samples: int
    endings: list[str]


def sound_records(stream: Stream) -> Iterator[NDArray[np.int64]]:
    """The sizes of a TFRecord file's first records, as long as they pass their CRCs."""
    kernel, start = None if stream.compression else native.load("shards"), 0
    buffer = np.empty(_BUFFER, np.uint8)
    while kernel:
        sizes, where = np.empty(_AT_ONCE, np.int64), (stream.fileno(), start, limits.SAMPLE_BYTES)
        if not (count := kernel.sound_records(*where, buffer, len(buffer), sizes, len(sizes))):
            return
        yield sizes[:count]
        start += int(sizes[:count].sum())


def _plain_members(stream: Stream) -> tuple[str, list[int]] | None:
    """Their names, a line each, and each one's offset and size."""
    if stream.compression or not (kernel := native.load("shards")):
        return None
    position, places = np.zeros(1, np.int64), np.empty((_AT_ONCE, 2), np.int64)
    where, lines, numbers = (stream.fileno(), stream.stored_size, position), [], []
    count = _AT_ONCE
    while count == _AT_ONCE:
        names = np.zeros(_AT_ONCE * (_NAME + 1) + 1, np.uint8)
        count = kernel.plain_members(*where, places, names, _AT_ONCE)
        lines.append(str(names.data[: names.tobytes().index(0)], "ascii"))
        numbers += places[:count].ravel().tolist()
    end = int(position[0])
    if stream.at(end, BLOCK) != bytes(BLOCK) or after_zeros(stream, end) is not None:
        return None
    return "".join(lines), numbers


def _is_loose(names: list[str], endings: tuple[str, ...], first: int) -> bool:
    """The endings nearly always decide it. The first sample has `first` of them."""
    media = {ending for ending in {*endings} if is_picture(ending) or is_sound(ending)}
    if not media or len({ending in media for ending in endings[:first]}) > 1:
        return False
    looks = Looks()
    looks.add(Member(name, FILE, 0, 0) for name in names)
    return looks.loose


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
