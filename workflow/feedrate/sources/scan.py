"""Lists a folder of images once, checks and hashes each image, and fixes the table."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from feedrate.console import Progress
from feedrate.durable import checksum, write_text
from feedrate.errors import FeedrateError, quoted
from feedrate.records.fields import LABEL, Field, Schema
from feedrate.records.table import Origin, Row, write_table
from feedrate.sources import images
from feedrate.sources.folder import Layout, read_layout
from feedrate.sources.listing import Entry
from feedrate.sources.order import draw, split_order

_TOLERATED = 10  # this many bad samples never stop a run
_AT_ONCE = 1024


@dataclass(frozen=True)
class Scanned:
    bad: int
    ignored: int  # not samples at all
    left_out: int  # by `limit`
    notes: list[str]
    examples: list[tuple[str, str]]  # the first bad samples, with their reasons


def scan_folder(
    root: Path,
    table: Path,
    skipped_csv: Path,
    *,
    seed: int = 0,
    limit: int | None = None,
    splits: bool | None = None,
    on_bad_sample: str = "skip",
    max_bad_percent: float = 1.0,
    threads: int = 1,
    ours: Iterable[Path] = (),
) -> Scanned:
    layout = read_layout(root, ours, splits)
    paths = sorted(layout.images, key=lambda path: (draw(path, seed), path))
    wanted = min(limit or len(paths), len(paths))
    progress = Progress("scan", wanted)
    skipped, examined = layout.skipped, 0
    ignored = sum(not entry.bad for entry in skipped)
    by_split: defaultdict[str, list[Origin]] = defaultdict(list)
    with ThreadPoolExecutor(threads) as pool:
        # A bad image gives its place in the subset to the next in line.
        while block := paths[examined : examined + min(wanted, _AT_ONCE)]:
            examined += len(block)
            for path, found in zip(block, pool.map(partial(_examine, root), block), strict=True):
                if isinstance(found, Origin):
                    by_split[layout.split_of(path)].append(found)
                    wanted -= 1
                    progress.advance()
                else:
                    skipped.append(Entry(path, skip=found, bad=True))
            if on_bad_sample == "fail" and any(entry.bad for entry in skipped):
                break
    skipped += (Entry(path, skip=f"left out by limit={limit}") for path in paths[examined:])
    skipped.sort(key=lambda entry: (not entry.bad, entry.path))
    _write_skipped(skipped_csv, skipped)

    bad = [entry for entry in skipped if entry.bad]
    good = sum(map(len, by_split.values()))
    _judge(root, bad, good, skipped_csv, on_bad_sample, max_bad_percent)
    write_table(table, _schema(layout, by_split), _rows(layout, by_split))
    examples = [(_text(entry.path), entry.skip) for entry in bad[:20]]
    return Scanned(len(bad), ignored, len(paths) - examined, layout.notes, examples)


def _examine(root: Path, path: str) -> Origin | str:
    try:
        with open(f"{root}/{path}", "rb", buffering=0) as file:
            data = file.readall()
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if defect := images.defect(data):
        return defect
    return Origin(os.fsencode(path), None, len(data), checksum(data), images.media_of(data) or "")


def _judge(
    root: Path, bad: list[Entry], good: int, listed_in: Path, policy: str, max_percent: float
) -> None:
    if not bad and not good:
        raise FeedrateError(f"source {quoted(root)} holds no images.")
    if not bad:
        return
    first = f"{quoted(root / bad[0].path)}: {bad[0].skip}"
    percent = 100 * len(bad) / (len(bad) + good)
    if policy == "fail":
        raise FeedrateError(f"{first}. Mend or remove it, or set on_bad_sample=skip.")
    if not good:
        raise FeedrateError(f"no image can be used, such as {first}. See {quoted(listed_in)}.")
    if len(bad) > _TOLERATED and percent > max_percent:
        raise FeedrateError(
            f"{len(bad):,} of {len(bad) + good:,} images ({percent:.1f}%) are bad, "
            f"such as {first}. See {quoted(listed_in)}. "
            f"Mend them, or set max_bad_percent={min(int(percent) + 1, 100)}."
        )


def _text(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 become \\xNN."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _schema(layout: Layout, by_split: dict[str, list[Origin]]) -> Schema:
    origins = [origin for split in by_split.values() for origin in split]
    fields = [Field("image", "bytes", media=tuple(sorted({origin.media for origin in origins})))]
    if layout.labels:
        unlabelled = any(layout.class_of(os.fsdecode(origin.path)) is None for origin in origins)
        fields.append(Field(LABEL, "int", optional=unlabelled))
    return Schema(tuple(fields), tuple(map(_text, layout.labels)))


def _rows(layout: Layout, by_split: dict[str, list[Origin]]) -> Iterator[Row]:
    ordered = ((s, origin) for s in sorted(by_split, key=split_order) for origin in by_split[s])
    for number, (split, origin) in enumerate(ordered):
        path = os.fsdecode(origin.path)
        label = layout.labels.get(layout.class_of(path) or "")
        yield Row(_text(path), _text(split), number, {"image": origin, LABEL: label})


def _write_skipped(path: Path, skipped: list[Entry]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["name", "reason"])
    for entry in skipped:
        # A spreadsheet would run "=1+1.jpg" as a formula. "./" keeps it text, and the same path.
        formula = entry.path.lstrip().startswith(("=", "+", "-", "@"))
        writer.writerow([("./" if formula else "") + _text(entry.path), entry.skip])
    write_text(path, text.getvalue())
