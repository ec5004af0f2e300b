"""No ranking without proof: the pipeline that is timed first delivers whole epochs, checked."""

from bisect import bisect
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedrate.adapters import YOURS
from feedrate.adapters.contract import Feed, Task
from feedrate.bench import batches
from feedrate.bench.check import baseline
from feedrate.bench.check.expected import expected_samples
from feedrate.bench.check.s3_meter import Meter
from feedrate.bench.check.samples import ABSENT, Epoch, Identity
from feedrate.bench.isolation import PIXELS_DIFFER, heartbeat
from feedrate.bench.trial_config import TrialConfig
from feedrate.durable import checksum, fingerprint
from feedrate.errors import FeedrateError, Unsupported, Wrong, quoted, some
from feedrate.formats.plugin.records import is_pixels, pixel_checksum
from feedrate.loader.batch import CHOSEN, INDEX, RESAMPLING_FILTER, STORED, STORED_LABELS, Batch
from feedrate.loader.gpu import each_tensor
from feedrate.records.fields import CLIPS, LABEL, Field
from feedrate.records.roles import PICTURES, SOUND, VIDEO
from feedrate.storage import S3Path
from feedrate.workloads.checking import LEAST_DB, Delivered, Likeness, same, stored_value
from feedrate.workloads.clips.check import check_clip
from feedrate.workloads.pictures.check import BILINEAR, check_picture
from feedrate.workloads.sound.check import check_sound
from feedrate.workloads.spec import TRANSFORM_CONTENT, Workload
from feedrate.workloads.video.check import check_video_clip

_COMPARED = 200  # samples, or frames of clips
_VIDEO_WEIGHT = 16  # a video counts as so many, as it is decoded from its start
_BATCHES_TRACED = 8  # of each epoch, to the memory behind them
_CHECKS: dict[str, Callable[[Workload, Delivered], Likeness]] = {
    PICTURES: check_picture,
    CLIPS: check_clip,
    SOUND: check_sound,
    VIDEO: check_video_clip,
}


def check(
    config: TrialConfig, epochs: int = 2, known: dict[str, Likeness] | None = None
) -> dict[str, Any]:
    """Raise `Wrong` unless every epoch is the table's samples, once each, as asked for.

    One of several ranks cannot tell that. It gives its `epochs`, for `check_ranks`.
    `known` has the pictures that earlier checks compared. If given, it comes back with these too.
    """
    if config.loader == YOURS:
        return baseline.compare(config.task())
    task = config.task(proof=True)
    checking = _Check(task, {} if known is None else known)
    try:
        with config.adapter.feed(task) as feed:
            return checking.run(feed, epochs) | ({} if known is None else {"known": known})
    except FeedrateError:
        raise
    except Exception:
        if task.workload != "raw" and (names := config.adapter.undecodable(task, heartbeat)):
            raise Unsupported(f"{config.loader} cannot decode {some(names, 20)}") from None
        raise


class _Check:
    def __init__(self, task: Task, known: dict[str, Likeness]) -> None:
        self._task, self._expected, folder = (
            task,
            expected_samples(task),
            task.dataset.manifest.folder,
        )
        self._names, self._known = self._expected.names, known
        self._meter = Meter(folder) if isinstance(folder, S3Path) else None
        self._likeness: dict[str, float] = {}
        self._plain: dict[str, bool] = {}
        self._misnumbered = False
        self._workload, self._checks = task.work, _CHECKS
        if task.transforms:  # only then, as it imports torchvision
            from feedrate.workloads.transforms.check import check_transform
            from feedrate.workloads.transforms.translate import translated

            self._workload, self._checks = (
                translated(task.work),
                {TRANSFORM_CONTENT: check_transform},
            )

    def run(self, feed: Feed, count: int) -> dict[str, Any]:
        epochs: list[Epoch] = []
        weight = _VIDEO_WEIGHT if self._workload.content == VIDEO else 1
        weight = 4 * self._task.samples.frames or weight
        views = max(len(self._workload.views), 1)
        compared = max(count, _COMPARED // weight // views // self._task.world_size)
        # The first batch is held to the end, which outlasts any ring of buffers.
        first: list[tuple[Batch, int]] = []
        recent: deque[tuple[Batch, int]] = deque()
        while len(epochs) < count:
            epochs.append(epoch := Epoch())
            for delivered in feed:
                heartbeat()
                # At once, so that a batch that is still being written is seen to change.
                batch = self._on_cpu(delivered) if self._task.on_gpu else delivered
                if len(epoch.sizes) < _BATCHES_TRACED and (file := _mapped_file(batch)):
                    raise Wrong(f"a batch is an unread view of {quoted(file)}, and no copy of it")
                identities = self._expected.identify(
                    batch, self._identities(batch), len(epochs) - 1
                )
                if self._task.workload != "raw":
                    self._compare(batch, identities, compared * len(epochs) // count)
                self._misnumbered |= not self._numbered_rightly(batch, identities)
                epoch.samples += identities
                epoch.sizes.append(len(identities))
                (recent if first else first).append((delivered, batches.digest(batch)))
                if len(recent) > 1:
                    _unchanged(*recent.popleft())
                if len(epoch.samples) > 2 * len(self._expected.stored):
                    break
            epoch.traffic = self._meter.take() if self._meter else ()
        found = (
            self._expected.compare([epochs]) if self._task.world_size == 1 else {"epochs": epochs}
        )
        for held in (*first, *recent):
            _unchanged(*held)
        if self._misnumbered:
            raise Wrong("a sample came with another one's index")
        if unlike := sorted(name for name, db in self._likeness.items() if db < LEAST_DB):
            # Right on plain pictures and not on odd colours: a limit of the decoder, and no fault.
            if any(self._plain.values()) and not any(self._plain[name] for name in unlike):
                raise Unsupported(f"it cannot decode the colours of {some(unlike, 20)}")
            raise Wrong(
                f"{PIXELS_DIFFER} for {some(unlike, 20)}: "
                f"{min(self._likeness.values()):.0f} dB, under {LEAST_DB:.0f}"
            )
        return found | {"least_db": min(self._likeness.values(), default=None), "note": feed.note}

    def _on_cpu(self, batch: Batch) -> Batch:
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
            _check_form(task.work, batch, count)
        labels = [None] * count
        if task.dataset.labels is not None:
            given = batch[STORED_LABELS if task.custom else LABEL]
            if given.dtype != torch.int64 or given.shape != (count,):
                raise Wrong("a batch's labels are not one int64 for each sample")
            labels = given.tolist()
        digests = (" ".join(map(_checksums, fields, parts)) for parts in stored)
        return list(zip(digests, labels, strict=True))

    def _numbered_rightly(self, batch: Batch, identities: Sequence[Identity]) -> bool:
        """Samples that are not in the dataset are reported with the epoch."""
        if INDEX not in batch:
            return True
        return all(
            identity[0] not in self._names or self._expected.by_index.get(index) == identity
            for index, identity in zip(batch[INDEX].tolist(), identities, strict=True)
        )

    def _compare(self, batch: Batch, identities: Sequence[Identity], enough: int) -> None:
        """What was made of the samples that are new to the check, until it has seen `enough`."""
        for position, (digest, _) in enumerate(identities):
            if len(self._plain) >= enough:
                return
            if digest not in self._names or (name := self._names[digest]) in self._plain:
                continue  # an unknown sample is reported with the epoch
            likeness = self._check_outputs(batch, position, name, digest)
            self._plain[name] = likeness.plain_colours
            if likeness.db is not None:
                self._likeness[name] = likeness.db
            heartbeat()

    def _check_outputs(self, batch: Batch, position: int, name: str, digest: str) -> Likeness:
        """What was made of a sample. Raises `Wrong` for all but pictures that differ."""
        workload = self._workload
        names = (field.name for field in workload.inputs)
        sample = Delivered(
            name=quoted(name),
            stored=dict(zip(names, batch[STORED][position], strict=True)),
            choice=batch[CHOSEN][position],
            batch=batch,
            position=position,
            resampling=batch.get(RESAMPLING_FILTER) or BILINEAR,
        )
        for field in workload.passed_on:
            if not same(sample.output(field.name), stored_value(field, sample.stored[field.name])):
                raise Wrong(f"the {field.name} of {sample.name} is not what is stored")
        if not (check := self._checks.get(workload.content)):
            return Likeness()
        made = sample.output(workload.decoded[0].name) if workload.content == PICTURES else None
        if len(workload.decoded) > 1 or not isinstance(made, torch.Tensor):
            return check(workload, sample)
        # A loader makes the same pixels of the same crop, whichever format it read.
        pixels = (made.dtype, made.shape, checksum(made.numpy().tobytes()))
        key = fingerprint(digest, workload.ops, sample.choice, sample.resampling, pixels)
        if key not in self._known:
            self._known[key] = check(workload, sample)
        return self._known[key]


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


def _check_form(workload: Workload, batch: Batch, count: int) -> None:
    if any(len(own) != count for each in batches.outputs(batch) for own in batches.views_of(each)):
        raise Wrong("a batch's outputs do not each have one item for each sample")
    for field in workload.decoded[:1] if workload.content in (PICTURES, SOUND, VIDEO) else ():
        if not field.optional and not hasattr(batch[field.name], "is_cuda"):
            raise Wrong(f"a batch's {field.name} is not one tensor")


def _mappings() -> list[str]:
    """By address. Shared memory is a deleted file, and is left out."""
    try:
        lines = Path("/proc/self/maps").read_text(errors="replace").split("\n")
    except OSError:
        return []
    return [line for line in lines if " /" in line and not line.endswith("(deleted)")]


def _mapped_file(batch: Batch) -> str | None:
    """The file that the batch is only a view of, so that it would be timed without being read."""
    # Python keeps bytes of length 0 and 1 in its own binary.
    memories = (data for data in batches.memories(batches.outputs(batch)) if len(data) > 1)
    addresses = [np.frombuffer(data, np.uint8).ctypes.data for data in memories]
    lines = _mappings()
    for address in addresses:
        if after := bisect(lines, address, key=lambda line: int(line.partition("-")[0], 16)):
            span, *_, path = lines[after - 1].split(maxsplit=5)
            if address < int(span.partition("-")[2], 16) and path.startswith("/"):
                return path
    return None
