"""No ranking without proof: the pipeline that is timed first delivers whole epochs, checked."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feedrate.bench import batches, mappings, pixels
from feedrate.bench.census import ABSENT, Census, Epoch, Identity
from feedrate.bench.expectations import Expectations
from feedrate.bench.isolation import UNLIKE, Wrong, beat
from feedrate.bench.meter import Meter
from feedrate.bench.subject import Subject
from feedrate.durable import checksum
from feedrate.errors import FeedrateError, Unsupported, quoted, some
from feedrate.formats.plugged_records import is_pixels, pixel_checksum
from feedrate.loaders.contract import STORED, STORED_LABELS, Batch, Feed, Task
from feedrate.loaders.gpu import each_tensor
from feedrate.records.fields import LABEL, Field
from feedrate.storage import S3Path

_COMPARED = 200  # samples, or frames of clips
_BATCHES_TRACED = 8  # of each epoch, to the memory behind them


def check(subject: Subject, epochs: int = 2) -> dict[str, Any]:
    """Raise `Wrong` unless every epoch is the table's samples, once each, as asked for.

    One of several ranks cannot tell that. It gives its `epochs`, for a census of all.
    """
    task = subject.task(proof=True)
    checking = _Check(task)
    try:
        with subject.adapter.feed(task) as feed:
            return checking.run(feed, epochs)
    except FeedrateError:
        raise
    except Exception:
        blame = getattr(subject.adapter, "undecodable", None)
        if task.workload != "raw" and blame and (names := blame(task, beat)):
            raise Unsupported(f"{subject.loader} cannot decode {some(names, 20)}") from None
        raise


class _Check:
    def __init__(self, task: Task) -> None:
        self._task, self._census, folder = task, Census(task), task.dataset.manifest.folder
        self._names = self._census.names
        self._meter = Meter(folder) if isinstance(folder, S3Path) else None
        self._expectations = Expectations(task)
        self._likeness: dict[str, float] = {}
        self._plain: dict[str, bool] = {}
        self._misnumbered = False

    def run(self, feed: Feed, count: int) -> dict[str, Any]:
        epochs: list[Epoch] = []
        weight = 4 * self._task.samples.frames or 1
        compared = max(count, _COMPARED // weight // self._task.world_size)
        # The first batch is held to the end, which outlasts any ring of buffers.
        first: list[tuple[Batch, int]] = []
        recent: deque[tuple[Batch, int]] = deque()
        while len(epochs) < count:
            epochs.append(epoch := Epoch())
            for delivered in feed:
                beat()
                # At once, so that a batch that is still being written is seen to change.
                batch = self._brought_home(delivered) if self._task.on_gpu else delivered
                if len(epoch.sizes) < _BATCHES_TRACED and (file := mappings.file_behind(batch)):
                    raise Wrong(f"a batch is an unread view of {quoted(file)}, and no copy of it")
                identities = self._identities(batch)
                if self._task.workload != "raw":
                    self._compare(batch, identities, compared * len(epochs) // count)
                self._misnumbered |= not self._numbered_rightly(batch, identities)
                epoch.samples += identities
                epoch.sizes.append(len(identities))
                (recent if first else first).append((delivered, batches.digest(batch)))
                if len(recent) > 1:
                    _unchanged(*recent.popleft())
                if len(epoch.samples) > 2 * len(self._census.stored):
                    break
            epoch.traffic = self._meter.take() if self._meter else ()
        found = self._census.judge([epochs]) if self._task.world_size == 1 else {"epochs": epochs}
        for held in (*first, *recent):
            _unchanged(*held)
        if self._misnumbered:
            raise Wrong("a sample came with another one's index")
        if unlike := sorted(name for name, db in self._likeness.items() if db < pixels.LEAST_DB):
            # Right on plain pictures and not on odd colours: a limit of the decoder, and no fault.
            if any(self._plain.values()) and not any(self._plain[name] for name in unlike):
                raise Unsupported(f"it cannot decode the colours of {some(unlike, 20)}")
            raise Wrong(
                f"{UNLIKE} for {some(unlike, 20)}: "
                f"{min(self._likeness.values()):.0f} dB, under {pixels.LEAST_DB:.0f}"
            )
        return found | {"least_db": min(self._likeness.values(), default=None), "note": feed.note}

    def _brought_home(self, batch: Batch) -> Batch:
        def check_place(tensor: torch.Tensor) -> None:
            if str(tensor.device) != self._task.device:
                raise Wrong(f"a batch has a tensor on {tensor.device}, and not {self._task.device}")

        each_tensor({"outputs": batches.outputs(batch)}, check_place)
        return each_tensor(batch, torch.Tensor.cpu)

    def _identities(self, batch: Batch) -> list[Identity]:
        task, fields, count = self._task, self._task.samples.fields, batches.count(batch)
        if not 0 < count <= task.batch_size:
            raise Wrong(f"a batch has {count} samples, with a batch size of {task.batch_size}")
        if task.workload == "raw":
            stored: Any = zip(*(batch[field.name] for field in fields), strict=True)
        else:
            stored = batch[STORED]
            self._expectations.check_form(batch, count)
        labels = [None] * count
        if task.dataset.labels is not None:
            given = batch[STORED_LABELS if task.custom else LABEL]
            if given.dtype != torch.int64 or given.shape != (count,):
                raise Wrong("a batch's labels are not one int64 for each sample")
            labels = given.tolist()
        digests = (" ".join(map(_checksums, fields, parts)) for parts in stored)
        return list(zip(digests, labels, strict=True))

    def _numbered_rightly(self, batch: Batch, identities: Sequence[Identity]) -> bool:
        """Samples that are not in the dataset are left to the census."""
        if "index" not in batch:
            return True
        return all(
            identity[0] not in self._names or self._census.by_index.get(index) == identity
            for index, identity in zip(batch["index"].tolist(), identities, strict=True)
        )

    def _compare(self, batch: Batch, identities: Sequence[Identity], enough: int) -> None:
        """What was made of the samples that are new to the check, until it has seen `enough`."""
        for position, (digest, _) in enumerate(identities):
            if len(self._plain) >= enough:
                return
            if digest not in self._names or (name := self._names[digest]) in self._plain:
                continue  # a stranger is reported with the epoch
            likeness, self._plain[name] = self._expectations.compare(batch, position, name)
            if likeness is not None:
                self._likeness[name] = likeness
            beat()


def _checksums(field: Field, data: Any) -> str:
    if isinstance(data, list):
        return " ".join(_checksums(field, frame) for frame in data)
    if field.kind == "bytes" and is_pixels(data):
        return pixel_checksum(data)
    if isinstance(data, np.ndarray):  # the reader has parsed it
        data = field.to_bytes(data if field.shape is None else data.reshape(field.shape))
    return ABSENT if data is None else checksum(data)


def _unchanged(batch: Batch, digest: int) -> None:
    if batches.digest(batch) != digest:
        raise Wrong("a batch changed while the consumer still held it")
