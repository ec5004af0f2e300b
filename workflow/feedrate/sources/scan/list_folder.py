"""Lists a plain folder of images, on a disk or on S3, in one walk that holds none of its paths."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from feedrate.media import images
from feedrate.records.fields import LABEL, Field, Schema
from feedrate.sequences import in_order
from feedrate.sources.folder import SummaryBuilder
from feedrate.sources.layout import NOT_AN_IMAGE, LayoutBuilder
from feedrate.sources.listing import Entry, walk
from feedrate.sources.reading import IMAGE
from feedrate.sources.scan.inventory import BAD, IGNORED, Inventory, InventoryBuckets
from feedrate.sources.scan.order import shuffle_key
from feedrate.sources.scan.skipped import as_text
from feedrate.storage import AT_ONCE, Location, S3Path


def list_folder(
    root: Location,
    work: Path,
    *,
    seed: int = 0,
    limit: int | None = None,
    splits: bool | None = None,
    ours: Iterable[Path] = (),
) -> Inventory:
    summary, builder, buckets = SummaryBuilder(root), LayoutBuilder(IMAGE), InventoryBuckets(work)
    threads = AT_ONCE if isinstance(root, S3Path) else 1
    for walked, entry in in_order(partial(_recognise, root), walk(root, ours), threads):
        summary.add(walked)
        builder.add(entry)
        if entry.skip:
            bad = entry.bad and not images.named_like_other(entry.path)
            buckets.add(BAD if bad else IGNORED, (entry.path, entry.skip))
        elif entry.is_file:
            item = (entry.path, f"{entry.size} {entry.stamp}")
            buckets.add_record(shuffle_key(entry.path, seed) >> 56, item)
    buckets.flush()
    layout = builder.layout(splits)
    fields = [Field(IMAGE, "bytes")] + ([Field(LABEL, "int")] if layout.labels else [])
    return Inventory(
        work=work,
        source=str(root),
        root=str(root),
        limit=limit,
        summary=summary.summary(splits, has_images=buckets.records > 0),
        counts=buckets.counts,
        schema=Schema(tuple(fields), tuple(map(as_text, layout.labels))),
        schema_is_stated=True,
        notes=layout.notes + layout.class_notes,
        labels_are_names=True,
        layout=layout,
        seed=seed,
    ).save()


def _recognise(root: Location, entry: Entry) -> tuple[Entry, Entry]:
    """The entry as it was walked, and with a reason to skip it if it is a file but no image."""
    if not entry.is_file or images.is_image(root, entry.path):
        return entry, entry
    return entry, entry._replace(skip=NOT_AN_IMAGE)
