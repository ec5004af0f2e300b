"""Puts the payloads that have no span into their places in a buffer."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedrate import formats
from feedrate.formats.manifest import Manifest
from feedrate.records.fields import Field
from feedrate.records.spans import Spans

if TYPE_CHECKING:
    from feedrate.formats.contract import Fetch, Fill


class Lacking(Exception):
    """A payload came back with another length. TileDB fills in for a fragment that is gone."""


def filler(manifest: Manifest, split: str) -> "Fill":
    module: Any = formats.load(manifest.format)
    if hasattr(module, "filler"):
        return module.filler(manifest, split)
    return one_by_one(module.fetcher(manifest, split))


def one_by_one(fetch: "Fetch") -> "Fill":
    def fill(
        field: Field,
        numbers: NDArray[np.int64],
        spans: Spans,
        places: NDArray[np.int64],
        target: memoryview,
    ) -> None:
        values = fetch(field, numbers.tolist(), spans)
        for at, length, value in zip(
            places.tolist(), spans["length"].tolist(), values, strict=True
        ):
            if len(value) != length:
                raise Lacking
            target[at : at + length] = memoryview(value).cast("B")

    return fill


def chunk_numbers(
    manifest: Manifest, split: str, field: Field, numbers: NDArray[np.int64], spans: Spans
) -> NDArray[np.int64] | None:
    """For each record, what must be inflated from its start to get at the payload.

    None if a payload costs no more alone than beside its neighbours.
    """
    if not manifest.compressed:
        return None
    if manifest.format == formats.EXISTING:
        return np.searchsorted([shard.stop for shard in manifest.shards], numbers, side="right")
    own = getattr(formats.load(manifest.format), "chunk_numbers", None)
    return own and own(manifest, split, field, numbers, spans)
