"""Cuts the table into shards, and divides the shards among the parts of a job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from feedrate.records.fields import safe_key
from feedrate.records.table import Split, Table, integers

_LARGEST_AUTO = 256_000_000
RECORD_OVERHEAD = 16  # so that records with no payload fill a shard too

T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    number: int
    name: str  # its files start with this, such as "train-000003"
    split: str
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


def auto_size(total_bytes: int, records: int) -> int:
    """About 256 MB at most, in enough equal shards to keep a power of two of workers busy."""
    total = total_bytes + RECORD_OVERHEAD * records
    wanted = 2 ** int(math.log2(max(1.0, min(128.0, math.sqrt(records) / 2))))
    return math.ceil(total / max(wanted, math.ceil(total / _LARGEST_AUTO)))


def cuts_of(table: Table, split: Split, limit: int, carry: bool) -> list[int]:
    """Where the shards start: at the group of each row that fills one past the limit."""
    columns = ["group", *(f"{field.key}.size" for field in table.schema.payloads)]
    cuts, position, done, full = [split.start], split.start, 0, limit
    group, group_start, before_group = None, position, 0
    for block in table.blocks(split.start, split.stop, columns):
        groups, *payloads = (integers(block[name]) for name in columns)
        sizes = np.maximum([np.full(len(block), RECORD_OVERHEAD), *payloads], 0).sum(axis=0)
        ends, opens = done + sizes.cumsum(), np.append(groups[0] != group, np.diff(groups) != 0)
        rows = position + np.arange(len(block))
        starts = np.maximum.accumulate(np.where(opens, rows, group_start))
        befores = np.maximum.accumulate(np.where(opens, ends - sizes, before_group))
        while True:
            row = max(ends.searchsorted(full, "right"), starts.searchsorted(cuts[-1], "right"))
            if row == len(block):
                break
            cuts.append(int(starts[row]))
            # `auto` is a mean and not a limit: what a shard leaves unused, the next may take, or
            # the leftovers would add up to one more, tiny shard.
            full = limit + (full if carry else int(befores[row]))
        position, done = position + len(block), ends[-1]
        group, group_start, before_group = groups[-1], starts[-1], befores[-1]
    return cuts


def shard_name(split: str, count: int) -> str:
    return f"{safe_key(split)}-{count:06d}"


def plan_shards(table: Table, shard_size: int | None) -> list[Shard]:
    """Fill each shard up to `shard_size` bytes of payload, ending between groups and splits."""
    limit = shard_size or auto_size(table.bytes, len(table))
    shards: list[Shard] = []
    for split in table.splits:
        cuts = cuts_of(table, split, limit, carry=not shard_size)
        for count, (start, stop) in enumerate(zip(cuts, [*cuts[1:], split.stop], strict=True)):
            shards.append(
                Shard(len(shards), shard_name(split.name, count), split.name, start, stop)
            )
    return shards


def part_of(items: Sequence[T], part: int, parts: int) -> Sequence[T]:
    return items[len(items) * part // parts : len(items) * (part + 1) // parts]
