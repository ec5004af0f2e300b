"""The headers of our tar members, and their entries in DALI's index."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate.containers.tar_headers import BLOCK
from feedrate.formats.rows import Column
from feedrate.records.fields import stored_key
from feedrate.records.spans import Bytes, Integers

# Everything but name, size and checksum is the same in all headers: mode 644, owner 0, time 0.
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
_TAIL = (b"0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 156, b"\0")
_FIXED_SUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _TAIL)


def header(name: bytes, size: int) -> bytes:
    octal = b"%011o\0" % size
    check = b"%06o\0 " % (_FIXED_SUM + sum(name) + sum(octal))
    return b"".join((name.ljust(100, b"\0"), _MODE_AND_OWNER, octal, _TIME, check, _TAIL))


@cache
def _groups(base: int) -> NDArray[np.uint32]:
    """The letters of each number of four digits."""
    digits = np.arange(base**4)[:, None] // base ** np.arange(3, -1, -1) % base
    return (digits + ord("0")).astype(np.uint8).view(np.uint32).ravel()


def _digits(numbers: Integers, base: int, count: int) -> Bytes:
    groups = np.empty((len(numbers), -(-count // 4)), np.uint32)
    for place in reversed(range(groups.shape[1])):
        left = numbers // base**4  # several times as fast as divmod
        groups[:, place], numbers = _groups(base).take(numbers - left * base**4), left
    return groups.view(np.uint8)[:, -count:]


def _decimal(numbers: Integers) -> Bytes:
    """With NULs in place of leading zeros."""
    digits = _digits(numbers, 10, count := len(str(numbers.max())))
    digits[:, :-1] *= numbers[:, None] >= 10 ** np.arange(count - 1, 0, -1)
    return digits


def keys_of(ids: Integers) -> Bytes:
    """`stored_key` of each."""
    if len(stored_key(ids.min())) == (count := len(stored_key(ids.max()))):
        return _digits(ids, 10, count)
    return np.array([*map(stored_key, ids.tolist())], "S")[:, None].view(np.uint8)


class Members(NamedTuple):
    """One field of many records. Text is a matrix with a row for each, in which NULs are gaps."""

    keys: Bytes
    endings: Bytes
    sizes: Integers  # -1 where a record has no such member

    def _each(self, text: bytes) -> Bytes:
        return np.ndarray((len(self.sizes), len(text)), np.uint8, text, strides=(0, 1))

    def headers(self, preamble: bytes) -> Column:
        """As `header` makes them, each followed by the preamble."""
        blank = header(b"", 0) + preamble
        headers = self._each(blank.rstrip(b"\0")).copy()
        names = np.hstack([self.keys, self._each(b"."), self.endings])
        if not self.keys[0, -1]:  # the keys gain a digit here, and a name must have no gap
            names = np.take_along_axis(names, np.argsort(names == 0, axis=1, kind="stable"), 1)
        headers[:, : names.shape[1]] = names
        headers[:, 124:135] = octal = _digits(np.maximum(self.sizes, 0), 8, 11)
        sums = _FIXED_SUM + np.hstack([names, octal]).sum(axis=1, dtype=np.int64)
        headers[:, 148:154] = _digits(sums, 8, 6)
        return Column(np.where(self.sizes < 0, -1, len(blank)), headers)

    def entries(self, offsets: Integers) -> Bytes:
        """Each starts with a blank."""
        blank, size = self._each(b" "), _decimal(np.maximum(self.sizes, 0))
        name = (self.keys, self._each(b"."), self.endings)
        entries = np.hstack(
            [blank, self.endings, blank, _decimal(offsets), blank, size, blank, *name]
        )
        entries[self.sizes < 0] = 0
        return entries


def index_lines(members: Sequence[Members], offsets: Integers) -> bytes:
    """`offsets` are those of the members' data, by record and field."""
    entries = [field.entries(at) for field, at in zip(members, offsets.T, strict=True)]
    lines = np.hstack([*entries, np.full((len(offsets), 1), ord("\n"), np.uint8)])
    return lines.tobytes().translate(None, b"\0").replace(b"\n ", b"\n")[1:]
