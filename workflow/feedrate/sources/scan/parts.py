"""Checks an inventory in parts, and joins the parts into the table. Any number gives the same."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path
from tempfile import TemporaryDirectory

from feedrate.console import Progress
from feedrate.durable import replacing
from feedrate.errors import FeedrateError, quoted
from feedrate.records.table import Table, write_table
from feedrate.sources.layout import likely_folder
from feedrate.sources.scan.check_payloads import PayloadChecker, RecordCheck, is_bad
from feedrate.sources.scan.external_sort import read_items, sorted_on_disk, write_items
from feedrate.sources.scan.holdout import Holdout
from feedrate.sources.scan.inventory import BAD, FOLDER, IGNORED, LEFT_OUT, STAGING, Inventory
from feedrate.sources.scan.order import left_out
from feedrate.sources.scan.skipped import DEFAULT_POLICY, Policy, as_text, write_skipped
from feedrate.sources.scan.table_builder import TableBuilder
from feedrate.storage import locate

_BLOCK = 1024


@dataclass(frozen=True)
class ScanResult:
    table: Table
    bad: int
    ignored: int  # not samples at all
    left_out: int  # by `limit`
    examples: list[tuple[str, str]]  # the first bad samples, with their reasons
    notes: list[str]
    video_frames: list[tuple[int, int]]  # each number of frames, with the videos that have it


def check_part(
    inventory: Inventory, part: int, parts: int, policy: Policy = DEFAULT_POLICY, threads: int = 1
) -> None:
    path, start, stop = _part(inventory, part, parts)
    progress = Progress("scan" if parts == 1 else f"scan {part + 1} of {parts}", stop - start)
    checks = PayloadChecker(inventory, threads).check_all(
        inventory.records(start, stop), stop - start
    )
    if policy.stops_at_first:
        checks = _until_failure(checks, start, inventory)
    with replacing(path) as file:
        write_items(file, _with_progress(checks, progress))


def join_parts(
    inventory: Inventory,
    parts: int,
    table: Path,
    skipped_csv: Path,
    policy: Policy = DEFAULT_POLICY,
    threads: int = 1,
    holdout: Holdout | None = None,
) -> ScanResult:
    """With no `parts`, it checks every record itself."""
    staging_path = inventory.work / STAGING
    os.truncate(staging_path, inventory.staged_bytes)  # an earlier join has added to it
    with (
        TemporaryDirectory(prefix="join-", dir=inventory.work / FOLDER) as scratch,
        open(staging_path, "ab", 1 << 20) as staging,
    ):
        builder = TableBuilder(inventory, Path(scratch, "rows"), staging)
        checked = _add_records(builder, inventory, parts, policy, threads)
        staging.flush()
        os.fsync(staging.fileno())
        builder.known.save()

        listed_bad = (item[:2] for item in inventory.items(BAD))
        bad = sorted_on_disk(chain(listed_bad, builder.bad_samples()), Path(scratch, "bad"))
        first_bad, bad_count = [*islice(bad, 20)], inventory.count(BAD) + builder.bad
        stop = checked if bad_count and policy.stops_at_first else inventory.record_count
        unchecked = ((r.name, left_out(inventory.limit)) for r in inventory.records(checked, stop))
        others = chain(inventory.items(IGNORED), inventory.items(LEFT_OUT), unchecked)
        write_skipped(skipped_csv, chain(first_bad, bad, others))

        left_out_count = inventory.count(LEFT_OUT) + stop - checked
        if first_bad:
            _apply_policy(policy, inventory, builder, first_bad[0], left_out_count > 0, skipped_csv)
        schema = builder.schema()
        if not builder.kept or not schema.fields:
            what = "images." if inventory.layout else f"samples. See {quoted(skipped_csv)}."
            raise FeedrateError(f"source {quoted(inventory.source)} holds no {what}")
        write_table(table, schema, builder.rows(holdout))
    return ScanResult(
        table=Table(table, locate(inventory.root), None if inventory.layout else staging_path),
        bad=bad_count,
        ignored=inventory.count(IGNORED),
        left_out=left_out_count,
        examples=[(as_text(name), reason) for name, reason in first_bad],
        notes=inventory.notes,
        video_frames=sorted(builder.video_frames.items()),
    )


def _part(inventory: Inventory, part: int, parts: int) -> tuple[Path, int, int]:
    """Its file and its positions. The file's name keeps the results of any other listing out."""
    path = inventory.work / FOLDER / f"checks-{inventory.id}-{part + 1}-of-{parts}"
    return path, inventory.wanted * part // parts, inventory.wanted * (part + 1) // parts


def _with_progress(checks: Iterable[RecordCheck], progress: Progress) -> Iterator[RecordCheck]:
    for check in checks:
        progress.advance()
        yield check


def _until_failure(
    checks: Iterable[RecordCheck], start: int, inventory: Inventory
) -> Iterator[RecordCheck]:
    """Stops at the end of a block, so that the error is the same for any number of parts."""
    failed = inventory.count(BAD) > 0
    for position, check in enumerate(checks, start + 1):
        yield check
        failed = failed or is_bad(check)
        if failed and position % _BLOCK == 0:
            return


def _add_records(
    builder: TableBuilder, inventory: Inventory, parts: int, policy: Policy, threads: int
) -> int:
    """Gives the number of records that were checked."""
    wanted, checker = inventory.wanted, PayloadChecker(inventory, threads)
    records = inventory.records(0, inventory.record_count)
    checks: Iterator[RecordCheck]
    if parts:
        files = (_part(inventory, part, parts) for part in range(parts))
        checks = chain.from_iterable(read_items(path, stop - start) for path, start, stop in files)
    else:
        records, to_check = tee(records)
        checks = checker.check_all(islice(to_check, wanted), wanted)
        checks = _with_progress(checks, Progress("scan", wanted))
    if policy.stops_at_first:
        checks = _until_failure(checks, 0, inventory)
    checked = 0
    for check in checks:
        builder.add(next(records), check)
        checked += 1
    if policy.stops_at_first:
        return checked
    # A bad record gives its place in the subset to the next in line.
    while block := [*islice(records, min(wanted - builder.kept, _BLOCK))]:
        for record, check in zip(block, checker.check_all(block, len(block)), strict=True):
            builder.add(record, check)
        checked += len(block)
    return checked


def _apply_policy(
    policy: Policy,
    inventory: Inventory,
    builder: TableBuilder,
    first_bad: list[str],
    is_subset: bool,
    skipped_csv: Path,
) -> None:
    name, reason = first_bad
    if layout := inventory.layout:
        noun, where = "image", quoted(locate(inventory.root) / name)
        for path, why in inventory.items(BAD):
            split, label = layout.split_and_label(likely_folder(path))
            builder.class_counts.add_bad(split, label, likely_folder(path), why)
    else:
        noun, where = "sample", f"{quoted(name)} in {quoted(inventory.source)}"
        for sample, why, split, label in inventory.items(BAD):
            builder.class_counts.add_bad(split, label, sample, why)
    lost = builder.class_counts.lost(inventory.schema.classes, is_subset)
    bad = inventory.count(BAD) + builder.bad
    policy.enforce(f"{where}: {reason}", bad, builder.kept, lost, skipped_csv, noun)
