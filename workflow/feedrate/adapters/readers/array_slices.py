"""Windows as slices of true arrays, through NumPy, zarr, tensorstore, TileDB, h5py or tifffile."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from feedrate.adapters.readers.base import Assignment, Reader
from feedrate.adapters.split import Numbers, Split
from feedrate.adapters.window_split import WindowSplit
from feedrate.containers.array_libraries import TileDBSlices, open_array
from feedrate.errors import FeedrateError, quoted
from feedrate.loader.computed_order import ComputedOrder
from feedrate.loader.order import Position
from feedrate.records.tiling import TILEDB_VALUES, TiledArray, unpack_into
from feedrate.records.window_grid import ORIGIN
from feedrate.sequences import in_order
from feedrate.stages import READING
from feedrate.storage.libraries import obstore_for, tiledb_config
from feedrate.storage.s3path import S3Path
from feedrate.workloads.blobs import DeferredRows
from feedrate.workloads.spec import Input

Opener = Callable[[Split, TiledArray], Any]  # gives what takes a slice for every axis
_KEPT_OPEN = 256


def users_array(split: Split, array: TiledArray) -> Any:
    assert array.source
    return open_array(array.source, split.root, array)


def zarr_array(split: Split, array: TiledArray) -> Any:
    import zarr

    return zarr.open_array(zarr.storage.LocalStore(split.spec.path), path=array.path, mode="r")


def zarr_array_on_s3(split: Split, array: TiledArray) -> Any:
    import zarr

    from feedrate.formats.zarr.s3_store import RetryingStore

    store = RetryingStore(obstore_for(S3Path.parse(split.spec.path)), read_only=True)
    return zarr.open_array(store, path=array.path, mode="r", zarr_format=3)


def open_tensorstore(folder: str) -> Any:
    import tensorstore

    driver = "zarr3" if os.path.exists(f"{folder}/zarr.json") else "zarr"
    store = {"driver": "file", "path": f"{folder}/"}
    return tensorstore.open({"driver": driver, "kvstore": store}, read=True).result()


def tensorstore_array(split: Split, array: TiledArray) -> Any:
    place = array.source if "source" in split.layout else None
    return open_tensorstore(f"{split.root}/{(place or array).path}")


def tiledb_array(split: Split, array: TiledArray, config: dict[str, str] | None = None) -> Any:
    import tiledb

    uri, context = f"{split.spec.path}/{array.folder}", config and tiledb.Ctx(config)
    return TileDBSlices(tiledb.open(uri, ctx=context), TILEDB_VALUES)


def tiledb_array_on_s3(split: Split, array: TiledArray) -> Any:
    return tiledb_array(split, array, tiledb_config(S3Path.parse(split.spec.path)))


class ArraySlices(Reader):
    """An array is opened where it is first read, as some libraries do not survive a fork."""

    def __init__(self, split: WindowSplit, opener: Opener) -> None:
        super().__init__(split)
        if split.moved:  # the libraries would read the new arrays
            raise FeedrateError(f"{quoted(self.spec.path)} has been updated. Make a new loader.")
        self._grid, self._opener, self._opened = split.grid, opener, dict[int, Any]()

    def _array(self, array: TiledArray) -> Any:
        if (opened := self._opened.get(array.first)) is None:
            if len(self._opened) >= _KEPT_OPEN:
                self._opened.clear()
            opened = self._opened[array.first] = self._opener(self.split, array)
        return opened

    def _fill(self, field: Input, origins: Numbers, target: Any) -> None:
        rows = target.view(field.dtype).reshape(len(origins), *field.shape or ())
        if field.name == ORIGIN:
            rows[...] = origins
            return
        with READING:
            wanted = [*self._grid.regions(field.name, origins)]
            asked = [(self._array(array), region) for array, region in wanted]
            found: Any = in_order(lambda pair: pair[0][pair[1]], asked, self.requests)
            if self._opener is tensorstore_array:  # all reads are under way before the first ends
                found = (read.result() for read in [view.read() for view in found])
            for row, values, (array, _) in zip(rows, found, wanted, strict=True):
                if array.unpacks:
                    unpack_into(row, values, array)
                else:
                    row[...] = values

    def _columns(self, index: Numbers, shifts: Any = None) -> list[Sequence[Any]]:
        origins = self._grid.origins(index, shifts)
        return [
            DeferredRows(len(index), field.fixed_size, partial(self._fill, field, origins))
            for field in self.inputs
        ]

    def samples(self, start: int, stop: int) -> list[Sequence[Any]]:
        return self._columns(np.arange(start, stop))

    def batches(self, own: Assignment) -> Iterator[tuple[Numbers, list[Sequence[Any]]]]:
        spec, share = self.spec, own.share
        order = ComputedOrder(share, spec.shuffle, spec.seed, Position(own.epoch))
        shifted = spec.workload.shifts_windows(spec.shuffle)
        shifts = self._grid.shifts(spec.seed, own.epoch) if shifted else None
        for step in range(own.worker, share.steps, own.workers):
            if step >= own.skipped:
                index = order[share.start_of(step) : share.start_of(step + 1)].copy()
                yield index, self._columns(index, shifts)
