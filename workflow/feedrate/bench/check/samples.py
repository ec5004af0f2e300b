"""Whether the epochs that were delivered, over all ranks, are the table's samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from feedrate.adapters.contract import NATIVE, READER, Task
from feedrate.bench.check import shuffling
from feedrate.errors import Wrong, some
from feedrate.formats.plugin.records import image_of
from feedrate.loader.batch import Batch
from feedrate.records.fields import LABEL

_ENOUGH_TO_SEE_A_SHUFFLE = 20  # with fewer, an order may repeat by chance

Identity = tuple[str, int | None]  # the checksums of a sample's payloads, and its label
ABSENT = "-"


@dataclass
class Epoch:
    """What one rank delivered."""

    samples: list[Identity] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # of its batches
    traffic: Sequence[int] = ()  # on S3: requests and bytes


class ExpectedSamples:
    def __init__(self, task: Task) -> None:
        self._task, dataset = task, task.dataset
        self.by_index: dict[int, Identity] = {}
        self.names: dict[str, str] = {}
        samples, records = task.samples, task.samples.records(task.indices)
        first, last, wanted = int(records.min()), int(records.max()), {*records.tolist()}
        rows = dataset.table.rows(dataset.start + first, dataset.start + last + 1)
        held = {index: row for index, row in enumerate(rows, first) if index in wanted}
        if (pixels := dataset.pixel_checksums) is not None and (
            image := image_of(dataset.manifest.schema)
        ):
            for index in filter(pixels.__getitem__, held):
                values = held[index].values
                values[image.name] = values[image.name]._replace(checksum=f"{pixels[index]:016x}")
        for start in sorted(samples.first_records(task.indices).tolist()):
            own = [held[start + frame] for frame in range(samples.frames or 1)]
            origins = (row.values.get(field.name) for field in samples.fields for row in own)
            digest = " ".join(origin.checksum if origin else ABSENT for origin in origins)
            label = None if dataset.labels is None else own[0].values.get(LABEL, -1)
            self.by_index[start] = digest, label
            self.names[digest] = own[0].name
        self.stored = [*self.by_index.values()]

    def identify(self, batch: Batch, found: Sequence[Identity], epoch: int) -> list[Identity]:
        """What a batch's samples are known by, given the checksums and labels that they have."""
        return [*found]

    def compare(self, ranks: Sequence[Sequence[Epoch]]) -> dict[str, Any]:
        """Raise `Wrong`, or give what the epochs show."""
        task, epochs = self._task, [*zip(*ranks, strict=True)]
        orders = [[sample for part in epoch for sample in part.samples] for epoch in epochs]
        for number, order in enumerate(orders):
            self._same_samples(number + 1, order)
            must_differ = task.shuffle and len(self.names) >= _ENOUGH_TO_SEE_A_SHUFFLE
            if must_differ and order in (self.stored, *orders[:number]):
                raise Wrong(f"epoch {number + 1} was not shuffled anew")

        found: dict[str, Any] = {}
        # A native reader on S3 gets too few samples, and too small a buffer, to tell by.
        if task.shuffle and len(epochs) > 1 and task.settings.get(READER) != NATIVE:
            sizes = [[size for part in epoch for size in part.sizes] for epoch in epochs[:2]]
            found["shuffle_quality"] = shuffling.quality(orders[:2], sizes)
        if task.world_size > 1:
            steps = max(len(part.sizes) for epoch in epochs for part in epoch)
            found["padding"] = task.world_size * steps * task.batch_size - len(self.stored)
        for which, epoch in zip(("first", "later"), epochs if task.remote else (), strict=False):
            requests, size = map(sum, zip(*(part.traffic for part in epoch), strict=True))
            found |= {f"{which}_epoch_requests": requests, f"{which}_epoch_bytes": size}
        return found

    def _same_samples(self, epoch: int, order: list[Identity]) -> None:
        expected, found = Counter(self.stored), Counter(order)
        if found == expected:
            return
        missing, extra = (
            [d for d, _ in rest.elements()] for rest in (expected - found, found - expected)
        )
        relabelled = set(missing) & set(extra)
        kinds = {
            "had the wrong label": [d for d in missing if d in relabelled],
            "did not come": [d for d in missing if d not in relabelled],
            "came again": [d for d in extra if d not in relabelled and d in self.names],
        }
        problems = [
            f"{some(sorted(self.names[digest] for digest in digests), 3)} {what}"
            for what, digests in kinds.items()
            if digests
        ]
        if strangers := sum(digest not in self.names for digest in extra):
            problems.append(f"{strangers} had bytes that are not in the dataset")
        counts = f"epoch {epoch} gave {len(order):,} samples for {len(self.stored):,}"
        raise Wrong(f"{counts}: {'; '.join(problems)}")
