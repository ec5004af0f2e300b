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
    from feedrate.formats.dataset import Dataset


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
    dataset: "Dataset", field: Field, indices: NDArray[np.int64], spans: Spans
) -> NDArray[np.int64] | None:
    """For each record, what must be inflated from its start to get at the payload.

    None if a payload costs no more alone than beside its neighbours.
    """
    manifest = dataset.manifest
    if not manifest.compressed:
        return None
    if manifest.format == formats.EXISTING:
        stops = [shard.stop for shard in dataset.shards]
        return np.searchsorted(stops, indices + dataset.start, side="right")
    if size := chunk_bytes(dataset, field):
        return spans["offset"] // size
    rows = getattr(formats.load(manifest.format), "chunk_rows", None)
    return indices // rows(manifest) if rows else None


def chunk_bytes(dataset: "Dataset", field: Field) -> int:
    """0 unless the field is cut into compressed chunks of one size."""
    manifest = dataset.manifest
    own = getattr(formats.load(manifest.format), "chunk_bytes", None)
    return own(manifest, dataset.split, field) if own and manifest.compressed else 0
