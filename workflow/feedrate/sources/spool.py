"""Turns records that can be read only once, in order, into the table and a staging file.

The first pass gives every payload a place, and deals the records onto piles by their lot. The
second goes through them in shuffled order, and checks and hashes them. Neither holds them all.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from feedrate.console import Progress
from feedrate.durable import checksum
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.records.fields import CLIPS, LABEL, RESERVED, Schema
from feedrate.records.table import STAGED, Origin, Row, Table, write_table
from feedrate.sequences import batched, in_order
from feedrate.sources.inference import Inference
from feedrate.sources.order import draw, split_order
from feedrate.sources.piles import Piles, sorted_on_disk
from feedrate.sources.reading import Incoming, Reading, Skip
from feedrate.sources.settling import Pending, Settled, Settler
from feedrate.sources.skipped import Policy, as_text, write_skipped
from feedrate.sources.staging import Staging, values_of
from feedrate.sources.subset import LEFT_OUT, Sieve, left_out

STAGING = "records.bin"
_BAD, _IGNORED, _LEFT_OUT = "bad", "ignored", "left-out"
_IN_MEMORY = 1 << 25
_USUAL = Policy()


class Dropped(Exception):
    """Raised by a record's values, to leave it out without calling it bad."""


@dataclass(frozen=True)
class Spooled:
    table: Table
    bad: int
    ignored: int  # not samples at all
    left_out: int  # by `limit`
    examples: list[tuple[str, str]]  # the first bad samples, with their reasons


def spool(
    items: Iterable[Incoming | Skip],
    reading: Reading,
    work: Path,
    table: Path,
    skipped_csv: Path,
    *,
    seed: int | None = 0,
    limit: int | None = None,
    policy: Policy = _USUAL,
    threads: int = 1,
) -> Spooled:
    """The staging file is left in `work`. With no seed, each split keeps the source's order."""
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=work) as scratch, open(work / STAGING, "wb", 1 << 20) as file:
        passes = _Passes(reading, file, Piles(Path(scratch)), limit)
        passes.deal(items, seed, stop_at_bad=policy.on_bad_sample == "fail")
        file.flush()
        root = Path(passes.staging.root or reading.folder)
        schema = passes.settle(root, work / STAGING, threads)
        file.flush()
        os.fsync(file.fileno())

        piles = passes.piles
        bad = sorted_on_disk(piles.read(_BAD), Path(scratch, "sorted"))
        first_bad = [*islice(bad, 20)]
        rest = chain(piles.read(_IGNORED), piles.read(_LEFT_OUT))
        write_skipped(skipped_csv, chain(first_bad, bad, rest))
        if first_bad:
            first = f"{quoted(first_bad[0][0])} in {quoted(reading.path)}: {first_bad[0][1]}"
            policy.judge(first, piles.counts[_BAD], passes.kept, skipped_csv, "sample")
        if not passes.kept or not schema.fields:
            raise FeedrateError(
                f"source {quoted(reading.path)} holds no samples. See {quoted(skipped_csv)}."
            )
        write_table(table, schema, passes.rows())
    counts = piles.counts[_BAD], piles.counts[_IGNORED], piles.counts[_LEFT_OUT]
    examples = [(as_text(name), reason) for name, reason in first_bad]
    return Spooled(Table(table, root, work / STAGING), *counts, examples)


class _Passes:
    def __init__(self, reading: Reading, file: BinaryIO, piles: Piles, limit: int | None) -> None:
        self.staging, self.piles, self.kept = Staging(file, reading.watch), piles, 0
        self._reading, self._limit, self._inference = reading, limit, Inference(reading)
        self._buckets: Counter[int] = Counter()
        self._splits: dict[str, str] = {}  # each one's pile
        self._renamed: set[str] = set()
        self._failed = self._stop_at_bad = False
        self._held = 0

    def _skip(self, name: str, reason: str, bad: bool = False) -> None:
        limited = reason.startswith(LEFT_OUT)
        self.piles.add(_BAD if bad else _LEFT_OUT if limited else _IGNORED, (name, reason))
        self._failed |= bad and self._stop_at_bad

    def deal(self, items: Iterable[Incoming | Skip], seed: int | None, stop_at_bad: bool) -> None:
        sieve, self._stop_at_bad = Sieve(self._limit), stop_at_bad
        progress = Progress("scan, reading", None)
        for position, item in enumerate(items):
            progress.advance()
            if self._failed:
                self._buckets.clear()
                return
            if isinstance(item, Skip):
                self._skip(*item)
                continue
            lot = position if seed is None else draw(item.group or item.name, seed)
            if not sieve.admits(lot):
                self._inference.note_label(callable(item.values) or item.values.get(LABEL))
                self._skip(item.name, left_out(self._limit))
            elif (values := self._placed(item)) is not None:
                sieve.take(lot)
                self._inference.add(item.name, values)
                # Sorted buckets, one after the other, are the whole order.
                self._buckets[bucket := lot >> (16 if seed is None else 56)] += 1
                group = item.group or ""
                self.piles.add(str(bucket), (lot, group, position, item.name, item.split, values))
                self._hold(values)

    def _hold(self, values: dict[str, Any]) -> None:
        """Piles count their items, and a record can be far larger than a path."""
        self._held += sum(len(v) if isinstance(v, str) else 200 for v in values.values())
        if self._held > _IN_MEMORY:
            self.piles.flush()
            self._held = 0

    def _placed(self, record: Incoming) -> dict[str, Any] | None:
        placed = {}
        try:
            for name, value in (values := values_of(record)).items():
                key = as_text(name) or "_"
                while key in RESERVED or (key != name and key in values):
                    key += "_"
                if key != name and name not in self._renamed:
                    self._renamed.add(name)
                    self._reading.notes.append(
                        f"The field {quoted(name)} is kept as {quoted(key)}."
                    )
                try:
                    placed[key] = self.staging.place(value)
                except BadSample:
                    raise
                except FeedrateError as error:
                    raise FeedrateError(f"{quoted(record.name)}: {quoted(name)} {error}.") from None
        except (BadSample, Dropped) as error:
            self._skip(record.name, str(error), isinstance(error, BadSample))
            # Without the frame, its neighbours would be joined in one window.
            return {} if self._reading.content == CLIPS else None
        return placed

    def _in_order(self) -> Iterator[list[Any]]:
        for bucket in sorted(self._buckets):
            yield from sorted(self.piles.read(str(bucket)), key=lambda entry: entry[:3])

    def settle(self, root: Path, staging: Path, threads: int) -> Schema:
        schema, total = self._inference.schema(), self._buckets.total()
        settler, waiting = (
            Settler(schema, str(root), staging, self._inference.empties()),
            self._in_order(),
        )
        wanted = min(total, self._limit or total)
        progress = Progress("scan", wanted)
        media: defaultdict[str, set[str]] = defaultdict(set)
        present: Counter[str] = Counter()

        def settle_all(entries: Iterable[list[Any]]) -> list[tuple[list[Any], Settled]]:
            return [(entry, settler(entry[3], entry[5])) for entry in entries]

        # A bad record gives its place in the subset to the next in line.
        while (count := min(wanted - self.kept, total)) and not self._failed:
            total -= count
            chunks = batched(islice(waiting, count), max(1, min(32, count // (4 * threads))))
            for entry, (values, defects) in chain.from_iterable(
                in_order(settle_all, chunks, threads)
            ):
                for defect in defects:
                    self._skip(*defect, bad=True)
                if self._failed:
                    break
                if values is not None:
                    self._keep(entry, values)
                    present.update(values.keys())
                    for name in (f.name for f in schema.payloads if f.name in values):
                        media[name].add(values[name].media)
                    progress.advance()
        for entry in () if self._failed else waiting:
            self._skip(entry[3], left_out(self._limit))
        fields = (
            replace(f, media=tuple(sorted(media[f.name])), optional=present[f.name] < self.kept)
            for f in schema.fields
            if present[f.name] or self._reading.schema
        )
        return replace(schema, fields=tuple(fields))

    def _keep(self, entry: list[Any], values: dict[str, Any]) -> None:
        _, group, _, name, split, _ = entry
        for key, value in values.items():
            if isinstance(value, Pending):
                place = (self.staging.write(value.data), len(value.data))
                values[key] = Origin(STAGED, *place, checksum(value.data), value.media)
        plain = {
            key: (os.fsdecode(value.path), *value[1:]) if isinstance(value, Origin) else value
            for key, value in values.items()
        }
        pile = self._splits.setdefault(split, f"split-{len(self._splits)}")
        self.piles.add(pile, (name, group, plain))
        self._hold(values)
        self.kept += 1

    def rows(self) -> Iterator[Row]:
        number = -1
        for split in sorted(self._splits, key=split_order):
            last = ""
            for name, group, plain in self.piles.read(self._splits[split]):
                number, last = number + (not group or group != last), group
                values = {
                    key: Origin(os.fsencode(v[0]), *v[1:]) if isinstance(v, list) else v
                    for key, v in plain.items()
                }
                yield Row(as_text(name), as_text(split), number, values)
