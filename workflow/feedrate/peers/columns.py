"""Between records and columns, for the peers that store an array as its bytes."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from feedrate.plugins import Field, Records


def stored(value: Any) -> Any:
    return value.tobytes() if isinstance(value, np.ndarray) else value


def by_shard(records: Records) -> Iterator[dict[str, list[Any]]]:
    rows = iter(records)
    for shard in records.shards:
        some = [*islice(rows, len(shard))]
        yield {field.name: [stored(row[field.name]) for row in some] for field in records.fields}


def stacks(field: Field) -> bool:
    """Whether a batch's values can be one array, which spares `collate` its work on each."""
    if field.kind != "array" or field.optional:
        return False
    dtype = np.dtype(field.dtype)
    return dtype.isnative and dtype.char in "?bBhHiIlLqQefdFD"


def stacked(field: Field, values: list[Any]) -> Any:
    """A copy of the arrays' bytes, with a row for each."""
    joined = np.frombuffer(bytearray().join(values), np.dtype(field.dtype))
    return joined.reshape(len(values), *(field.shape or ()))
