"""The `torch` loader: a format's own library under a DataLoader, whose workers make batches."""

import multiprocessing
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from feedrate.adapters.readers.base import Assignment, Reader
from feedrate.adapters.spec_loader import Engine, SpecLoader
from feedrate.adapters.torch.collation import Collation, Packed
from feedrate.errors import FeedrateError, quoted
from feedrate.loader.batch import Batch
from feedrate.loader.gpu import Copier, current
from feedrate.loader.order import Share
from feedrate.stages import READING
from feedrate.workloads.decoder import Undecodable
from feedrate.workloads.sample_rng import SampleRng


class _Batches(IterableDataset[Any]):
    """Gives the fields of each `Packed`, or the message of an error, as built-in types."""

    def __init__(self, reader: Reader, collation: Collation, share: Share) -> None:
        self._reader, self._collation, self._share = reader, collation, share
        # The epoch, and the batches to skip. Workers persist, and must see them change.
        self.position = multiprocessing.RawArray("q", 2)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from map(tuple, self._packed())
        except FeedrateError as error:
            if not get_worker_info():
                raise
            yield str(error)

    def _packed(self) -> Iterator[Packed]:
        (epoch, skipped), info, split = self.position[:], get_worker_info(), self._reader.split
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        # The DataLoader asks its first worker first, wherever in the epoch it starts.
        own = Assignment(self._share, epoch, skipped, (worker + skipped) % workers, workers)
        batches = self._reader.batches(own)
        while True:
            with READING:
                if not (batch := next(batches, None)):
                    return
                index, columns = batch
                if split.spec.workload.function:
                    columns.append(split.about(index))
            try:
                yield self._collation.pack(index, columns, SampleRng(split.spec.seed, epoch, index))
            except Undecodable as error:
                name = quoted(split.name_of(index[error.position]))
                raise FeedrateError(f"cannot load {name}: {error}") from error.__cause__


def _as_it_is(sent: Any) -> Any:
    return sent


class _DataLoaderEngine:
    def __init__(self, reader: Reader, share: Share) -> None:
        self._split, spec = reader.split, reader.spec
        self._collation = Collation(spec.decoder(spec.workload), spec.shared_memory, spec.proof)
        self._dataset = _Batches(reader, self._collation, share)
        device = current(torch.device(spec.device))
        self._copier = Copier(device) if device.type == "cuda" else None
        options: dict[str, Any] = {}
        if workers := spec.settings["workers"]:
            options = {
                "num_workers": workers,
                "prefetch_factor": spec.settings.get("prefetch", 2),
                "persistent_workers": True,
                "multiprocessing_context": "fork" if sys.platform == "linux" else "spawn",
            }
        self._loader = DataLoader(
            self._dataset,
            batch_size=None,
            collate_fn=_as_it_is,
            pin_memory=bool(self._copier),
            generator=torch.Generator(),  # or it would draw from the training loop's
            **options,
        )
        # Collected as part of a cycle, a DataLoader waits five seconds for each worker to end.
        weakref.finalize(self, _as_it_is, self._loader)

    def _received(self, sent: Any) -> Batch:
        if isinstance(sent, str):
            raise FeedrateError(sent)
        packed = Packed(*sent)
        return self._split.known(packed.samples) | self._collation.unpack(packed)

    def batches(self, epoch: int, skipped: int) -> Iterator[Batch]:
        self._dataset.position[:] = epoch, skipped
        batches = map(self._received, self._loader)
        return self._copier(batches) if self._copier else batches


class TorchLoader(SpecLoader):
    _reader: Reader | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_reader": None}

    def _engine(self, share: Share) -> Engine:
        if not self._reader or self._reader.split is not self.dataset:
            if self.spec.workload.function:
                _ = self.dataset.table  # read once, for all workers
            self._reader = self.spec.reader(self.dataset)
        return _DataLoaderEngine(self._reader, share)
