"""Opens an array with its format's own library. Each then takes a slice for every axis."""

from typing import Any

import numpy as np

from feedrate.records.tiling import ArrayPlace, Region, TiledArray


class TileDBSlices:
    """With a `corner` other than 0, as a user's array may have."""

    def __init__(self, array: Any, attribute: str, corner: list[int] | None = None) -> None:
        self._array, self._attribute, self._corner = array, attribute, corner or [0] * array.ndim

    def __getitem__(self, region: Region) -> Any:
        each = zip(self._corner, region, strict=False)
        ranges = tuple(slice(at + own.start, at + own.stop - 1) for at, own in each)
        query = self._array.query(attrs=[self._attribute], dims=[])
        (values,) = query.multi_index[ranges].values()
        if names := values.dtype.names:  # several values in a cell
            return np.stack([values[name] for name in names[region[-1]]], -1)
        return values


def open_array(place: ArrayPlace, root: str, array: TiledArray) -> Any:
    """On a file system."""
    path = f"{root}/{place.path}"
    if place.library == "bare":
        return np.asarray(np.memmap(path, array.dtype, "r", place.offset))
    if place.library == "numpy":
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    if place.library == "h5py":
        import h5py

        return h5py.File(path, "r", locking="best-effort")[place.name]
    if place.library == "tiledb":
        import tiledb

        opened = tiledb.open(path)
        return TileDBSlices(opened, place.name, [int(low) for low, _ in opened.nonempty_domain()])
    return open_tiff(path) if place.library == "tifffile" else _open_zarr(path)


def _open_zarr(path: str) -> Any:
    import zarr

    return zarr.open_array(zarr.storage.LocalStore(path, read_only=True), mode="r")


def open_tiff(path: str) -> Any:
    """Its first series at full size, whose chunks are the file's tiles or strips."""
    import tifffile
    import zarr

    return zarr.open_array(tifffile.imread(path, aszarr=True, level=0, maxworkers=1), mode="r")
