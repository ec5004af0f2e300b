"""From a plugin's records or batches to the batches that every loader gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from feedrate.adapters.contract import Task
from feedrate.adapters.torch.collation import Collation, Packed
from feedrate.formats.plugin.records import INDEX, is_pixels
from feedrate.loader.batch import CHOSEN, RESAMPLING_FILTER, STORED, STORED_LABELS, Batch
from feedrate.loader.processes import Processes
from feedrate.media.orientation import Crop
from feedrate.records.fields import LABEL, Field
from feedrate.workloads.arrays import pass_on
from feedrate.workloads.assembly import Assembly, as_tensors
from feedrate.workloads.backends import LIBRARY_DECODERS
from feedrate.workloads.blobs import Blobs
from feedrate.workloads.recipes import input_of
from feedrate.workloads.sample_rng import SampleRng

PROOF_KEYS = ("stored", "crop", "filter")


@dataclass(frozen=True)
class Collated:
    packed: Packed
    labels: Any


def _is_stacked(column: Any) -> bool:
    return isinstance(column, torch.Tensor) or (
        isinstance(column, np.ndarray) and column.dtype.kind in "biufc"
    )


def _buffer(value: Any) -> Any:
    """A payload's stored bytes."""
    if value is None or isinstance(value, bytes | bytearray | memoryview):
        return value
    return np.ascontiguousarray(value).reshape(-1).view(np.uint8).data


def _as_file(pixels: Any) -> bytes:
    return b"P6 %d %d 255\n" % pixels.shape[1::-1] + pixels.tobytes()


def _stored_image(value: Any) -> Any:
    value = value.numpy() if isinstance(value, torch.Tensor) else value
    return value if is_pixels(value) else bytes(_buffer(value))


def _labels(column: Any) -> Any:
    if not _is_stacked(column):
        column = [-1 if label is None else label for label in column]
    return np.asarray(column, np.int64).reshape(-1)


class Batches:
    """`image` is the field that is decoded, if there is one.

    `processes` run the user's function for a library that may collate in threads.
    """

    def __init__(
        self, task: Task, image: Field | None, shared: bool, processes: Processes | None = None
    ) -> None:
        self._task, self._image, self._fields = task, image, task.samples.fields
        self._processes, self._labelled = processes, task.dataset.labels is not None
        decoder = LIBRARY_DECODERS[task.work.content](task.work)
        self._collation, self._decodes = Collation(decoder, shared, task.proof), task.work.decoded
        self._visits = np.zeros(len(task.samples) if processes else 0, np.int64)
        self._batches = count()

    def _column(self, given: Mapping[str, Any], key: str) -> Any:
        """A split may lack a field altogether."""
        return given[key] if key in given else [None] * len(given[INDEX.name])

    def collate(self, given: Any) -> Any:
        if not isinstance(given, Mapping):
            keys = (*(field.key for field in self._fields), LABEL, INDEX.name)
            given = {key: [record.get(key) for record in given] for key in keys}
        columns = [self._column(given, field.key) for field in self._fields]
        if not self._decodes and all(map(_is_stacked, columns)):
            return dict(given)
        index = np.asarray(given[INDEX.name], np.int64)
        labels = _labels(self._column(given, LABEL)) if self._labelled else index
        parts = [*map(self._parts, self._fields, columns)]
        if self._task.custom:
            parts.append([*map(self._task.samples.about, index.tolist())])
        packed = self._collation.pack(index, parts, self._rng(index), self._processes)
        for place, column in enumerate(columns if packed.proof else ()):
            for stored, value in zip(packed.proof[STORED], column, strict=True):
                if self._fields[place].kind == "bytes" and is_pixels(value):
                    stored[place] = value
        return Collated(packed, labels)

    def _rng(self, index: Any) -> SampleRng:
        """A library does not tell the epoch, so draws follow from what this process has made."""
        task, stream = self._task, self._task.first_epoch + (self._task.rank << 32)
        if self._processes:  # threads take their turns by chance, so count each sample's visits
            self._visits[index] += 1
            return SampleRng(task.seed, stream, index + len(self._visits) * self._visits[index])
        worker, keys = getattr(get_worker_info(), "id", 0), np.arange(len(index))
        return SampleRng(task.seed, stream + (worker << 48), keys + (next(self._batches) << 32))

    def _parts(self, field: Field, column: Sequence[Any]) -> list[Any]:
        if field.kind == "bytes":
            return [_as_file(value) if is_pixels(value) else _buffer(value) for value in column]
        return [*map(_buffer, column)]

    def finished(self, made: Any) -> Batch:
        """In the consumer's process."""
        if isinstance(made, Collated):
            known = {LABEL: torch.from_numpy(made.labels)} if self._labelled else {}
            if known and self._task.proof:
                known[STORED_LABELS] = known[LABEL]
            index = {INDEX.name: torch.from_numpy(made.packed.samples)}
            return known | self._collation.unpack(made.packed) | index
        batch = {INDEX.name: torch.from_numpy(_labels(made[INDEX.name]))}
        if self._labelled:
            batch[LABEL] = torch.from_numpy(_labels(self._column(made, LABEL)))
        for field in self._fields:
            finish = self._raw if self._task.workload == "raw" else self._output
            batch[field.name] = finish(field, self._column(made, field.key))
        return batch | (self._proof(made) if self._task.proof else {})

    def _raw(self, field: Field, column: Any) -> Any:
        if not _is_stacked(column):
            return [*map(_buffer, column)]
        data = np.asarray(_buffer(column))
        return Blobs(data, np.full(len(column), len(data) // len(column)))

    def _output(self, field: Field, column: Any) -> Any:
        if field == self._image:
            pictures = torch.as_tensor(column)
            return pictures.movedim(-1, 1) if pictures.shape[-1] == 3 else pictures
        if _is_stacked(column) and field.shape is not None and not field.optional:
            return torch.as_tensor(column)
        pass_on(input_of(field), [*map(_buffer, column)], 0, 0, out := Assembly(len(column)))
        return as_tensors(out.outputs(), ())[field.name]

    def _proof(self, made: Mapping[str, Any]) -> Batch:
        if self._task.workload == "raw":
            return {}
        columns = [
            map(_stored_image, made["stored"])
            if field == self._image
            else (v if v is None else bytes(v) for v in map(_buffer, self._column(made, field.key)))
            for field in self._fields
        ]
        proof: Batch = {STORED: [*map(list, zip(*columns, strict=True))]}
        if not self._image:
            return proof | {CHOSEN: [None] * len(proof[STORED])}
        crops = np.asarray(made["crop"], np.int64).tolist()
        chosen = [Crop(x, y, width, height, bool(flip)) for x, y, width, height, flip in crops]
        return proof | {CHOSEN: chosen, RESAMPLING_FILTER: made.get("filter")}
