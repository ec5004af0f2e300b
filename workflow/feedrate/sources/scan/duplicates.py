"""Finds records that hold the same bytes, from the table's checksums alone.

Records are duplicates if they have the same payloads, each with the same checksum. Labels, text and
numbers may differ, and so may COCO's `annotations`, which hold ids. A record of under 128 bytes
never counts: empty payloads and short arrays are equal by chance.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from feedrate.records.fields import DETECTION, Field
from feedrate.records.table import Table

_LEAST_BYTES = 128
_EXAMPLES, _NAMES = 10, 4
_ABSENT = "-" * 16  # as long as a checksum
_NO_LABEL = np.iinfo(np.int64).min
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SEEN, _OTHER_LABEL, _OTHER_SPLIT = 1, 2, 4

Keys = NDArray[np.uint64]
Numbers = NDArray[np.int64]


def stored_bytes(block: pa.Table, payloads: Sequence[Field]) -> Numbers:
    sizes = (block[f"{field.key}.size"].fill_null(0).to_numpy() for field in payloads)
    return sum(sizes, np.zeros(len(block), np.int64))


def _hashed_blocks(table: Table, *more: str) -> Iterator[tuple[int, pa.Table, Numbers, Keys]]:
    """A split's number, a block of it, the rows that count, and a hash of their checksums."""
    is_coco = table.schema.content == DETECTION
    fields = [f for f in table.schema.payloads if not (is_coco and f.media == ("json",))]
    columns = [f"{field.key}.{part}" for field in fields for part in ("size", "checksum")]
    for number, split in enumerate(table.splits if fields and not table.schema.tiling else ()):
        for block in table.blocks(split.start, split.stop, [*columns, *more]):
            keys = np.zeros(len(block), np.uint64)
            for field in fields:
                text = block[f"{field.key}.checksum"].fill_null(_ABSENT).cast(pa.binary(16))
                text = text.combine_chunks()
                words = np.frombuffer(text.buffers()[1], np.uint64, 2 * len(text), 16 * text.offset)
                for half in (words[::2], words[1::2]):
                    for _ in range(2):  # once would leave the top bytes in the top half
                        keys = (keys ^ half) * _MULTIPLIER
                        keys ^= keys >> np.uint64(32)
            rows = np.flatnonzero(stored_bytes(block, fields) >= _LEAST_BYTES)
            yield number, block, rows, keys[rows]


def _repeated(table: Table) -> tuple[Keys, int]:
    """The keys that several records have, in order, and the records beyond the first of each."""
    keys, done = np.empty(len(table), np.uint64), 0
    for *_, block_keys in _hashed_blocks(table):
        keys[done : done + len(block_keys)] = block_keys
        done += len(block_keys)
    keys = keys[:done]
    keys.sort()
    again = keys[1:] == keys[:-1]
    extra = int(np.count_nonzero(again))
    again[1:] &= ~again[:-1]
    return keys[1:][again], extra


def _lookup(wanted: Keys, keys: Keys) -> tuple[NDArray[np.bool_], Numbers]:
    """Which keys are in the sorted `wanted`, and where those are."""
    places = wanted.searchsorted(keys).clip(max=len(wanted) - 1)
    found = wanted[places] == keys
    return found, places[found]


def _differences(table: Table, repeated: Keys) -> NDArray[np.uint8]:
    """For each group, flags for how its records differ from one of them."""
    label = [field.key for field in [table.schema.label] if field]
    flags = np.zeros(len(repeated), np.uint8)
    splits, labels = np.zeros(len(repeated), np.int32), np.zeros(len(repeated), np.int64)
    for split, block, rows, keys in _hashed_blocks(table, *label):
        found, groups = _lookup(repeated, keys)
        row_labels = np.zeros(len(groups), np.int64)
        if label:
            row_labels = block[label[0]].fill_null(_NO_LABEL).to_numpy()[rows[found]]
        new = flags[groups] == 0
        splits[groups[new]], labels[groups[new]], flags[groups[new]] = split, _NO_LABEL, _SEEN
        # A record without a label contradicts none.
        first = (labels[groups] == _NO_LABEL) & (row_labels != _NO_LABEL)
        labels[groups[first]] = row_labels[first]
        flags[groups[(labels[groups] != row_labels) & (row_labels != _NO_LABEL)]] |= _OTHER_LABEL
        flags[groups[splits[groups] != split]] |= _OTHER_SPLIT
    return flags


def _names(table: Table, chosen: Keys) -> list[list[str]]:
    """Of each group, from as many splits as it has."""
    ordered = np.sort(chosen)
    names: dict[int, dict[int, list[str]]] = {int(key): {} for key in chosen}
    for split, block, rows, keys in _hashed_blocks(table, "name"):
        found, groups = _lookup(ordered, keys)
        for group in np.unique(groups):
            examples = names[int(ordered[group])].setdefault(split, [])
            first = rows[found][groups == group][: _NAMES - len(examples)]
            examples += block["name"].take(first).to_pylist()
    turns = (chain.from_iterable(zip_longest(*splits.values())) for splits in names.values())
    return [[name for name in group if name is not None][:_NAMES] for group in turns]


def duplicates(table: Table) -> dict[str, Any]:
    repeated, extra = _repeated(table)
    flags, examples = np.zeros(0, np.uint8), []
    if extra:
        flags = _differences(table, repeated)
        worst_first = (repeated[flags == kind][:_EXAMPLES] for kind in np.unique(flags)[::-1])
        examples = _names(table, np.concatenate([*worst_first])[:_EXAMPLES])
    return {
        "groups": len(repeated),
        "extra": extra,
        "across_splits": int(np.count_nonzero(flags & _OTHER_SPLIT)),
        "other_labels": int(np.count_nonzero(flags & _OTHER_LABEL)),
        "examples": examples,
    }
