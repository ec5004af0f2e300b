"""Lists a folder of images once, checks and hashes each image, and fixes the table.

The three steps may be separate jobs that share the folder `work`. None holds all the paths.
"""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from feedrate.console import Progress
from feedrate.durable import replacing
from feedrate.errors import FeedrateError, quoted
from feedrate.records.table import write_table
from feedrate.sources.examination import Finding, examine
from feedrate.sources.findings import Findings
from feedrate.sources.folder import Survey, refuse_empty
from feedrate.sources.inventory import Inventory
from feedrate.sources.piles import read_pile, sorted_on_disk, write_pile
from feedrate.sources.skipped import Policy, as_text, write_skipped
from feedrate.sources.subset import left_out
from feedrate.storage import Location

_BLOCK = 1024


@dataclass(frozen=True)
class Scanned:
    bad: int
    ignored: int  # not samples at all
    left_out: int  # by `limit`
    notes: list[str]
    examples: list[tuple[str, str]]  # the first bad samples, with their reasons
    survey: Survey


def scan_folder(
    root: Location,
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
    work = table.with_name(f".{table.name}.scan")
    try:
        Inventory.take(root, work, seed, splits, ours)
        scan_part(root, work, 0, 1, limit=limit, on_bad_sample=on_bad_sample, threads=threads)
        return join_parts(
            root,
            work,
            1,
            table,
            skipped_csv,
            limit=limit,
            on_bad_sample=on_bad_sample,
            max_bad_percent=max_bad_percent,
            threads=threads,
        )
    finally:
        shutil.rmtree(work, ignore_errors=True)


def list_source(
    root: Location,
    work: Path,
    *,
    seed: int = 0,
    splits: bool | None = None,
    ours: Iterable[Path] = (),
) -> Survey:
    """Walk the source once, and replace all that is in `work`."""
    return refuse_empty(root, Inventory.take(root, work, seed, splits, ours).survey)


def scan_part(
    root: Location,
    work: Path,
    part: int,
    parts: int,
    *,
    limit: int | None = None,
    on_bad_sample: str = "skip",
    threads: int = 1,
) -> None:
    inventory = Inventory.read(work)
    file, start, stop = _parts(inventory, parts, limit)[part]
    progress = Progress("scan" if parts == 1 else f"scan {part + 1} of {parts}", stop - start)
    found = examine(root, inventory.images(start, stop), stop - start, threads)
    if on_bad_sample == "fail":
        found = _until_failure(found, start, inventory)
    with replacing(file) as results:
        write_pile(results, _counted(found, progress))


def join_parts(
    root: Location,
    work: Path,
    parts: int,
    table: Path,
    skipped_csv: Path,
    *,
    limit: int | None = None,
    on_bad_sample: str = "skip",
    max_bad_percent: float = 1.0,
    threads: int = 1,
) -> Scanned:
    inventory = Inventory.read(work)
    found: Iterator[Finding] = (
        Finding(*values)
        for file, start, stop in _parts(inventory, parts, limit)
        for values in read_pile(file, stop - start)
    )
    with TemporaryDirectory(prefix="join-", dir=work) as scratch:
        findings = Findings(inventory.layout, Path(scratch, "findings"))
        if on_bad_sample == "fail":
            found = _until_failure(found, 0, inventory)
        for finding in found:
            findings.add(finding)
        if on_bad_sample != "fail":
            _top_up(root, inventory, findings, _wanted(inventory, limit), threads)

        examined, count = findings.good + findings.bad, inventory.image_count
        bad = sorted_on_disk(chain(inventory.bad(), findings.defects()), Path(scratch, "bad"))
        first_bad, bad_count = list(islice(bad, 20)), inventory.bad_count + findings.bad
        rest = ([path, left_out(limit)] for path in inventory.images(examined, count))
        write_skipped(skipped_csv, chain(first_bad, bad, inventory.ignored(), rest))

        if not bad_count and not findings.good:
            raise FeedrateError(f"source {quoted(root)} holds no images.")
        if first_bad:
            first = f"{quoted(root / first_bad[0][0])}: {first_bad[0][1]}"
            policy = Policy(on_bad_sample, max_bad_percent)
            policy.judge(first, bad_count, findings.good, skipped_csv, "image")
        write_table(table, findings.schema(), findings.rows())
    examples = [(as_text(path), reason) for path, reason in first_bad]
    return Scanned(
        bad_count,
        inventory.ignored_count,
        count - examined,
        inventory.layout.notes,
        examples,
        inventory.survey,
    )


def _wanted(inventory: Inventory, limit: int | None) -> int:
    return min(limit or inventory.image_count, inventory.image_count)


def _parts(inventory: Inventory, parts: int, limit: int | None) -> list[tuple[Path, int, int]]:
    """Each part's file and positions. The name keeps the results of any other scan out."""
    wanted = _wanted(inventory, limit)
    stem = f"found-{inventory.id}-{wanted}"
    return [
        (
            inventory.work / f"{stem}-{n + 1}-of-{parts}",
            wanted * n // parts,
            wanted * (n + 1) // parts,
        )
        for n in range(parts)
    ]


def _counted(found: Iterable[Finding], progress: Progress) -> Iterator[Finding]:
    for finding in found:
        progress.advance()
        yield finding


def _until_failure(found: Iterable[Finding], start: int, inventory: Inventory) -> Iterator[Finding]:
    """Stops at the end of a block, so that the error is the same for any number of parts."""
    failed = inventory.bad_count > 0
    for examined, finding in enumerate(found, start + 1):
        yield finding
        failed = failed or bool(finding.defect)
        if failed and examined % _BLOCK == 0:
            return


def _top_up(
    root: Location, inventory: Inventory, findings: Findings, wanted: int, threads: int
) -> None:
    """A bad image gives its place in the subset to the next in line."""
    waiting = inventory.images(wanted, inventory.image_count)
    while block := list(islice(waiting, min(wanted - findings.good, _BLOCK))):
        for finding in examine(root, block, len(block), threads):
            findings.add(finding)
