"""Shuffled 256 px patches of a Zarr array under zstd, read where it is, against its libraries."""

import asyncio
from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feedrate import machine
from feedrate.adapters.readers.array_slices import open_tensorstore
from speed.data import Bench
from speed.handwritten import at_its_best, converted, ours, under_data_loader
from speed.ratios import Ratio, in_turns

PATCH, _PHOTO, _BATCH, _SECONDS = 256, 512, 64, 2.0


def mosaic(bench: Bench, chunks: tuple[int, int]) -> Path:
    """Of photos, 16,384 pixels square."""
    import zarr

    if not (path := bench.folder / "mosaic-{}x{}.zarr".format(*chunks)).exists():
        across = max(4, int(32 * bench.scale**0.5))
        files = (p for p in bench.photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
        photos = (
            Image.open(p).convert("RGB").resize((_PHOTO, _PHOTO)) for p in cycle(sorted(files))
        )
        shape, begun = (across * _PHOTO, across * _PHOTO, 3), path.with_suffix(".begun")
        array = zarr.create_array(
            begun, shape=shape, dtype="u1", chunks=(*chunks, 3), overwrite=True
        )
        for top in range(0, shape[0], _PHOTO):
            array[top : top + _PHOTO] = np.hstack([np.asarray(next(photos)) for _ in range(across)])
        begun.rename(path)
    return path


class _Patches:
    """Takes the indices of a batch."""

    def __init__(self, path: Path) -> None:
        import zarr

        self.path, self._across = path, zarr.open_array(path, mode="r").shape[0] // PATCH

    def __len__(self) -> int:
        return self._across**2

    def regions(self, indices: Any) -> list[tuple[slice, ...]]:
        corners = (divmod(index, self._across) for index in indices.tolist())
        return [tuple(slice(n * PATCH, (n + 1) * PATCH) for n in own) for own in corners]


class _ZarrPatches(_Patches):
    def __init__(self, path: Path, at_once: bool) -> None:
        super().__init__(path)
        self._at_once = at_once

    @cached_property
    def _array(self) -> Any:
        import zarr

        return zarr.open_array(self.path, mode="r")

    async def _gathered(self, indices: Any) -> list[Any]:
        return await asyncio.gather(*map(self._array.async_array.getitem, self.regions(indices)))

    def __getitem__(self, indices: Any) -> Any:
        import torch

        each = map(self._array.__getitem__, self.regions(indices))
        patches = asyncio.run(self._gathered(indices)) if self._at_once else [*each]
        return torch.from_numpy(np.stack(patches))


class _TensorstorePatches(_Patches):
    @cached_property
    def _array(self) -> Any:
        return open_tensorstore(str(self.path))

    def begin(self, indices: Any) -> Any:
        """One read of all the patches, straight into their batch."""
        import tensorstore

        views = [self._array[own].translate_to[0] for own in self.regions(indices)]
        return tensorstore.stack(views).read()

    def __getitem__(self, indices: Any) -> Any:
        import torch

        return torch.from_numpy(self.begin(indices).result())

    def __iter__(self) -> Iterator[Any]:
        """With no DataLoader: its own threads keep three batches under way."""
        begun = deque[Any]()
        for indices in np.random.permutation(len(self)).reshape(-1, _BATCH):
            begun.append(self.begin(indices))
            if len(begun) > 2:
                yield {"data": begun.popleft().result()}
        yield from ({"data": own.result()} for own in begun)


def measure(bench: Bench) -> Iterator[Ratio]:
    cores, gathering = machine.cores(), partial(under_data_loader, batch_size=_BATCH, gathers=True)
    for chunk in (PATCH, 2 * PATCH):
        path = mosaic(bench, (chunk, chunk))
        folder = converted(path, "existing", path.with_suffix(".data"), window=[PATCH, PATCH])
        stores = _TensorstorePatches(path)
        ways: dict[str, dict[str, Any]] = {
            "ours": {"defaults": ours(folder, batch_size=_BATCH, window=[PATCH, PATCH])},
            "tensorstore": {
                "alone": partial(_TensorstorePatches, path),
                f"{cores} workers": partial(gathering, stores, workers=cores),
            },
            "zarr": {
                f"{n} workers{', async' * at_once}": partial(
                    gathering, _ZarrPatches(path, at_once), workers=n
                )
                for n in (cores, 2 * cores)
                for at_once in (False, True)
            },
        }
        rates = in_turns(
            {n: at_its_best(n, own, _SECONDS) for n, own in ways.items()}, bench.rounds
        )
        for name, target in (("tensorstore", 1.5), ("zarr", 3)):
            yield Ratio(f"patches, chunks of {chunk} px", name, rates["ours"], rates[name], target)
