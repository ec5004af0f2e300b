"""Cuts the table into shards, and deals the shards out to parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from feedrate.records.fields import safe_key

if TYPE_CHECKING:  # loaders do without Arrow
    from feedrate.records.table import Table

_LARGEST_AUTO = 256_000_000
_RECORD_OVERHEAD = 16  # so that records with no payload fill a shard too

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
    total = total_bytes + _RECORD_OVERHEAD * records
    wanted = 2 ** int(math.log2(max(1.0, min(128.0, math.sqrt(records) / 2))))
    return math.ceil(total / max(wanted, math.ceil(total / _LARGEST_AUTO)))


def plan_shards(table: "Table", shard_size: int | None) -> list[Shard]:
    """Fill each shard up to `shard_size` bytes of payload, ending between groups and splits."""
    limit = shard_size or auto_size(table.bytes, len(table))
    columns = ["group", *(f"{field.key}.size" for field in table.schema.payloads)]
    shards: list[Shard] = []
    for split in table.splits:
        cuts, position = [split.start], split.start
        filled, group, group_start, group_size = 0, None, position, 0
        for block in table.blocks(split.start, split.stop, columns):
            for row_group, *sizes in zip(*block.to_pydict().values(), strict=True):
                if row_group != group:
                    group, group_start, group_size = row_group, position, 0
                size = _RECORD_OVERHEAD + sum(filter(None, sizes))
                filled, group_size, position = filled + size, group_size + size, position + 1
                if filled > limit and group_start > cuts[-1]:
                    cuts.append(group_start)
                    # `auto` is a mean and not a limit: what a shard leaves unused, the next may
                    # take, or the leftovers would add up to one more, tiny shard.
                    filled = group_size if shard_size else filled - limit
        for count, (start, stop) in enumerate(zip(cuts, [*cuts[1:], split.stop], strict=True)):
            name = f"{safe_key(split.name)}-{count:06d}"
            shards.append(Shard(len(shards), name, split.name, start, stop))
    return shards


def part_of(items: Sequence[T], part: int, parts: int) -> Sequence[T]:
    return items[len(items) * part // parts : len(items) * (part + 1) // parts]
