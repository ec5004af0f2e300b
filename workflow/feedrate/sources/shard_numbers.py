"""Tells from the names of a source's shards that some are missing."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.reading import Reading, matches
from feedrate.sources.splitting import split_named

_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,12})(?![0-9])")
_OF = re.compile(r"(.*?)(?<![0-9])([0-9]{1,9})([-_]of[-_]([0-9]{1,9}))(?![0-9])([^/]*)")
_SHARD_WORD = re.compile(r"(?i)(?<![a-z])(shard|part|chunk)s?[-_. ]?$")
# After one of these words, or after a year, a number names something and counts nothing.
_ID = re.compile(
    r"(?i)((?<![a-z])(id|class|label|sub|subj|subject|patient|participant|speaker|user|case|scan"
    r"|scene|seq|sequence|session|video|episode|run|seed|fold|year|month|day|v)[-_. =]?"
    r"|(?<![0-9])(19|20)[0-9]{2}([-_.][0-9]{2})?[-_.])$"
)
_LEAST_STEP = 10  # numbers that are all multiples of this or more are offsets
_MOST_NAMES = 5


class Missing(NamedTuple):
    total: int
    first: list[str]  # some of their names


class _Series(NamedTuple):
    """Names that differ in one number."""

    before: str
    digits: list[str]
    after: str

    @property
    def numbers(self) -> set[int]:
        return {*map(int, self.digits)}

    def missing(self, expected: range, present: set[int]) -> Missing:
        absent = (number for number in expected if number not in present)
        width = min(map(len, self.digits))
        names = [f"{self.before}{n:0{width}}{self.after}" for n in islice(absent, _MOST_NAMES)]
        return Missing(len(expected) - sum(number in expected for number in present), names)


def _stating_a_total(paths: Iterable[str]) -> Iterator[Missing]:
    """As in `train-00001-of-00004`, after which the Hub may put a hash."""
    similar = defaultdict(list)
    for match in filter(None, map(_OF.fullmatch, paths)):
        similar[match[1], match[3], int(match[4])].append(match)
    for (before, of, total), members in similar.items():
        ending = members[0][5] if len({match[5] for match in members}) == 1 else "*"
        series = _Series(before, [match[2] for match in members], of + ending)
        first = 1 if total in series.numbers and 0 not in series.numbers else 0
        yield series.missing(range(first, first + total), series.numbers)


def _series(paths: Iterable[str]) -> Iterator[_Series]:
    """A shard's number is the last in its name that differs among similar names."""
    similar = defaultdict(list)
    for path in paths:
        start = path.rfind("/") + 1
        parts = _NUMBER.split(path[start:])
        parts[0] = path[:start] + parts[0]
        similar[tuple(parts[::2])].append(parts)
    for members in similar.values():
        varying = (
            n for n in range(1, len(members[0]), 2) if any(p[n] != members[0][n] for p in members)
        )
        if place := max(varying, default=0):
            digits = defaultdict(list)
            for parts in members:
                digits["".join(parts[:place]), "".join(parts[place + 1 :])].append(parts[place])
            yield from (_Series(before, each, after) for (before, after), each in digits.items())


def _counts_shards(series: _Series) -> bool:
    """Ids and years start far from 0, and leave most numbers out."""
    name, numbers = series.before.rpartition("/")[2], series.numbers
    if len(numbers) < 2 or _ID.search(name) or math.gcd(*numbers) >= _LEAST_STEP:
        return False
    padded_zero = any(len(digits) > 2 and not int(digits) for digits in series.digits)
    padded = any(digits.startswith("0") for digits in series.digits)
    named = bool(_SHARD_WORD.search(name)) and padded
    return 2 * len(numbers) >= max(numbers) or padded_zero or named


def _family(series: _Series) -> tuple[str, ...]:
    words = re.findall(r"[^\W\d_]+", series.before.rpartition("/")[2] + " " + series.after)
    return tuple(word for word in words if not split_named(word))


def _with_gaps(paths: Sequence[str]) -> Iterator[Missing]:
    for series in (all_series := [*_series(paths)]):
        if not _counts_shards(series):
            continue
        expected = range(min(1, *series.numbers), max(series.numbers))
        if series.missing(expected, present := series.numbers).total:
            # One run of numbers may have been shared out among the splits.
            family, present = _family(series), {*present}
            for other in (other for other in all_series if _family(other) == family):
                present |= other.numbers if other.numbers.isdisjoint(series.numbers) else set()
            yield series.missing(expected, present)


def refuse_missing(reading: Reading, missing: Missing, evidence: str, files: str = "*") -> None:
    """With the option `files`, or one file as the source, a part is read on purpose."""
    if not missing.total or not reading.path.is_dir():
        return
    more = missing.total - len(missing.first[:_MOST_NAMES])
    names = some(missing.first[:_MOST_NAMES]) + (f" and {more:,} more" if more else "")
    if not (pattern := reading.options.get("files")):
        raise FeedrateError(
            f"source {quoted(reading.path)} lacks {names}, {evidence}. Add what is missing, or "
            f"read the rest on purpose with the source option files: {quoted(files)}."
        )
    if absent := [name for name in missing.first if matches(name, pattern)]:
        reading.notes.append(f"The source lacks {some(absent)}, {evidence}.")


def check_numbers(
    reading: Reading, paths: Sequence[str], *, ids: bool = False, files: str = "*"
) -> None:
    """`ids` says that a bare number in a path is a name. `files` is a pattern for all `paths`."""
    for missing in _stating_a_total(paths):
        refuse_missing(reading, missing, "by the total in the shards' names", files)
    for missing in () if ids else _with_gaps([p for p in paths if not _OF.fullmatch(p)]):
        refuse_missing(reading, missing, "by the numbers of the other shards", files)
