"""Cuts a changed table into shards, so that as many of the live version's as possible stay."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, count, pairwise
from statistics import median_high

import numpy as np
import xxhash
from numpy.typing import NDArray

from feedrate.formats.info import DatasetInfo
from feedrate.formats.spec import Kept
from feedrate.records.fields import Schema
from feedrate.records.shards import RECORD_OVERHEAD, Shard, auto_size, cuts_of, shard_name
from feedrate.records.table import Split, Table, columns_of, integers

_OUTGROWN = 4  # shards this many times smaller than a new conversion's are all merged

Piece = tuple[int, str, Shard | None]  # a shard's first row, its name, and the one that it stays


@dataclass(frozen=True)
class _Rows:
    hashes: NDArray[np.uint64]  # of all that a format stores of a record
    opens: NDArray[np.bool_]  # whether it is the first of its group


class _ById:
    """Most of a run's copies have the same two tables."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __hash__(self) -> int:
        return hash(self.table.id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ById) and other.table.id == self.table.id


@lru_cache(maxsize=2)
def _rows_of(key: _ById) -> _Rows:
    table, hashes, groups, first = key.table, [], [], 0
    for block in table.blocks():
        ids = table.ids(first, first := first + len(block))
        columns = [ids.tolist(), block["name"].to_pylist()]
        columns += (block[field.key].to_pylist() for field in table.schema.scalars)
        for field in table.schema.payloads:
            path, offset, *rest = (block[name].to_pylist() for name in columns_of(field))
            # Only a whole file is stored by its path, and a staged payload moves with every scan.
            columns += [
                [p if o is None else None for p, o in zip(path, offset, strict=True)],
                *rest,
            ]
        texts = map(ascii, zip(*columns, strict=True))
        hashes.append(np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, texts)), np.uint64))
        groups.append(integers(block["group"]))
    opens = np.diff(np.concatenate(groups), prepend=-1) != 0
    return _Rows(np.concatenate(hashes) + opens, opens)


def _stored_forms(schema: Schema) -> tuple[object, ...]:
    return schema.content, [(f.name, f.kind, f.dtype, f.shape, f.optional) for f in schema.fields]


def changed_share(live: DatasetInfo, table: Table) -> float:
    """The records that are new or gone, whichever are more, for each of the live version's."""
    if _stored_forms(live.schema) != _stored_forms(table.schema):
        return 1.0
    old, new = (_rows_of(_ById(own)).hashes for own in (live.table, table))
    return (max(len(old), len(new)) - len(np.intersect1d(old, new, assume_unique=True))) / len(old)


def _unchanged(
    olds: Sequence[Shard], before: _Rows, split: Split, after: _Rows, blocks: Sequence[int]
) -> dict[Shard, int]:
    """The shards whose records still lie together, and the row at which each now starts."""
    old, new = before.hashes[olds[0].start : olds[-1].stop], after.hashes[split.start : split.stop]
    starts = np.array([shard.start - olds[0].start for shard in olds])
    places = starts
    if not blocks:
        order = new.argsort()
        places = order[np.minimum(new.searchsorted(old[starts], sorter=order), len(new) - 1)]
    found = {}
    for shard, start, place in zip(olds, starts.tolist(), places.tolist(), strict=True):
        stop, end = start + len(shard), split.start + place + len(shard)
        reach = len(shard) + max([0, *(-stop % block for block in blocks)])
        is_same = np.array_equal(old[start : start + reach], new[place : place + reach])
        if is_same and (end == split.stop or after.opens[end]):
            found[shard] = split.start + place
    return found


def _even_cuts(opens: NDArray[np.bool_], start: int, stop: int, pieces: int) -> list[int]:
    allowed = start + np.flatnonzero(opens[start:stop])
    wanted = start + np.arange(pieces if stop > start else 0) * (stop - start) // pieces
    return np.unique(allowed[allowed.searchsorted(wanted, "right") - 1]).tolist()


def _pieces(
    split: Split,
    olds: Sequence[Shard],
    staying: dict[Shard, int],
    opens: NDArray[np.bool_],
    cut: Callable[[Split], list[int]],
) -> Iterator[Piece]:
    """Names must sort as the rows do, so rows between two kept shards get the names between."""
    done, free = split.start, list[str]()
    for shard in olds:
        start = staying.get(shard, -1)
        if start < done or (start > done and not free):
            free.append(shard.name)
            continue
        cuts = _even_cuts(opens, done, start, len(free)) if free else []
        yield from ((row, name, None) for row, name in zip(cuts, free, strict=False))
        yield start, shard.name, shard
        done, free = start + len(shard), []
    following = int(olds[-1].name.rpartition("-")[2]) + 1 if olds else 0
    names = chain(free, (shard_name(split.name, number) for number in count(following)))
    cuts = cut(Split(split.name, done, split.stop)) if done < split.stop else []
    yield from ((row, name, None) for row, name in zip(cuts, names, strict=False))


def plan_update(
    live: DatasetInfo,
    table: Table,
    shard_size: int | None,
    blocks: Sequence[int],
    is_whole: Callable[[Shard], bool],
) -> tuple[list[Shard], Kept]:
    """`blocks` are the format's `row_blocks`. No shards, if none of the live ones should stay."""
    if _stored_forms(live.schema) != _stored_forms(table.schema):
        return [], {}
    limit = shard_size or auto_size(table.bytes, len(table))
    each = table.bytes / len(table) + RECORD_OVERHEAD
    largest = max(live.splits, key=live.splits.__getitem__)
    usual = each * median_high(len(shard) for shard in live.shards if shard.split == largest)
    if not shard_size and limit > _OUTGROWN * usual:
        return [], {}
    if not shard_size and usual / 2 < limit < 2 * usual:  # a format's chunks may be fitted to them
        limit = math.ceil(usual)
    before, after = (_rows_of(_ById(own)) for own in (live.table, table))
    cut = partial(cuts_of, table, limit=limit, carry=False)
    shards, kept = list[Shard](), Kept()
    for split in table.splits:
        olds = [shard for shard in live.shards if shard.split == split.name]
        staying = _unchanged(olds, before, split, after, blocks) if olds else {}
        staying = {shard: start for shard, start in staying.items() if is_whole(shard)}
        for last in (shard for shard in olds[-1:] if shard in staying):
            if each * len(last) < limit / 2 and staying[last] + len(last) < split.stop:
                del staying[last]  # it is filled up, so that small shards do not add up
        pieces = [*_pieces(split, olds, staying, after.opens, cut), (split.stop, "", None)]
        for (start, name, old), (stop, _, _) in pairwise(pieces):
            if old is not None:
                kept[len(shards)] = old
            shards.append(Shard(len(shards), name, split.name, start, stop))
    return (shards, kept) if kept else ([], {})
