"""No ranking without proof: the pipeline that is timed first delivers whole epochs, checked."""

from collections import deque
from typing import Any

import numpy as np
import torch
import xxhash

from feedrate.bench import mappings, pixels
from feedrate.bench.census import Census, Epoch, Identity
from feedrate.bench.isolation import UNLIKE, Wrong, beat
from feedrate.bench.meter import Meter
from feedrate.bench.subject import Subject
from feedrate.durable import checksum
from feedrate.errors import FeedrateError, Unsupported, quoted, some
from feedrate.loaders.contract import CROP, STORED, Batch, Feed, Task
from feedrate.records.fields import LABEL
from feedrate.storage import S3Path
from feedrate.workloads.crops import SIZE, centre_crop

_PICTURES = 200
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
        self._likeness: dict[str, float] = {}
        self._plain: dict[str, bool] = {}

    def run(self, feed: Feed, count: int) -> dict[str, Any]:
        epochs: list[Epoch] = []
        pictures = -(-_PICTURES // self._task.world_size)
        # The first batch is held to the end, which outlasts any ring of buffers.
        first: list[tuple[Batch, int]] = []
        recent: deque[tuple[Batch, int]] = deque()
        while len(epochs) < count:
            epochs.append(epoch := Epoch())
            for batch in feed:
                beat()
                if len(epoch.sizes) < _BATCHES_TRACED and (file := mappings.file_behind(batch)):
                    raise Wrong(f"a batch is an unread view of {quoted(file)}, and no copy of it")
                identities = self._identities(batch)
                if self._task.workload != "raw":
                    self._pictures(batch, identities, pictures * len(epochs) // count)
                epoch.samples += identities
                epoch.sizes.append(len(identities))
                (recent if first else first).append((batch, _digest(batch)))
                if len(recent) > 1:
                    _unchanged(*recent.popleft())
                if len(epoch.samples) > 2 * len(self._census.stored):
                    break
            epoch.traffic = self._meter.take() if self._meter else ()
        found = self._census.judge([epochs]) if self._task.world_size == 1 else {"epochs": epochs}
        for held in (*first, *recent):
            _unchanged(*held)
        if unlike := sorted(name for name, db in self._likeness.items() if db < pixels.LEAST_DB):
            # Right on plain pictures and not on odd colours: a limit of the decoder, and no fault.
            if any(self._plain.values()) and not any(self._plain[name] for name in unlike):
                raise Unsupported(f"it cannot decode the colours of {some(unlike, 20)}")
            raise Wrong(
                f"{UNLIKE} for {some(unlike, 20)}: "
                f"{min(self._likeness.values()):.0f} dB, under {pixels.LEAST_DB:.0f}"
            )
        return found | {"least_db": min(self._likeness.values(), default=None), "note": feed.note}

    def _identities(self, batch: Batch) -> list[Identity]:
        images, count = batch["image"], len(batch["image"])
        if not 0 < count <= self._task.batch_size:
            raise Wrong(
                f"a batch has {count} samples, with a batch size of {self._task.batch_size}"
            )
        if self._task.workload != "raw":
            found = (getattr(images, "dtype", None), tuple(getattr(images, "shape", ())))
            if found != (torch.uint8, (count, 3, SIZE, SIZE)):
                raise Wrong(f"a batch is not uint8 [N, 3, {SIZE}, {SIZE}], but {found}")
            images = batch[STORED]
        labels = [None] * count
        if self._task.dataset.labels is not None:
            if batch[LABEL].dtype != torch.int64 or batch[LABEL].shape != (count,):
                raise Wrong("a batch's labels are not one int64 for each sample")
            labels = batch[LABEL].tolist()
        return list(zip(map(checksum, images), labels, strict=True))

    def _pictures(self, batch: Batch, identities: list[Identity], enough: int) -> None:
        """Compare pictures that are new to the check, until it has seen `enough`."""
        for position, (digest, _) in enumerate(identities):
            if len(self._likeness) >= enough:
                return
            if digest not in self._names or self._names[digest] in self._likeness:
                continue  # a stranger is reported with the epoch
            name, crop = self._names[digest], batch[CROP][position]
            whole, self._plain[name] = pixels.upright(batch[STORED][position])
            if self._task.workload == "eval" and crop != centre_crop(*whole.shape[1::-1]):
                raise Wrong(f"the crop of {quoted(name)} is not its centre")
            made = batch["image"][position].permute(1, 2, 0).numpy()
            self._likeness[name] = pixels.likeness(made, pixels.reference(whole, crop))


def _digest(batch: Batch) -> int:
    digest, images = xxhash.xxh3_64(), batch["image"]
    if isinstance(images, torch.Tensor):
        images = [np.ascontiguousarray(images.permute(0, 2, 3, 1).numpy())]
    for data in (*images, batch[LABEL].numpy().tobytes() if LABEL in batch else b""):
        digest.update(data)
    return digest.intdigest()


def _unchanged(batch: Batch, digest: int) -> None:
    if _digest(batch) != digest:
        raise Wrong("a batch changed while the consumer still held it")
