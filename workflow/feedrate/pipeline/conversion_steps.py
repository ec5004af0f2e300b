"""The steps from the table to a verified dataset. Each gives its receipt's content."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from feedrate import console
from feedrate.console import counted, say
from feedrate.dataset.claim import claimed_id
from feedrate.dataset.convert import Conversion, write_together
from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError, StorageError, Unsupported, quoted
from feedrate.formats import spec_of
from feedrate.formats.variants import LOSSLESS
from feedrate.pipeline.earlier_copies import check_against_earlier
from feedrate.pipeline.job_params import (
    SHARD_KINDS,
    ConvertParams,
    CopyParams,
    DatasetParams,
    JobParams,
    Receipt,
    RecodeParams,
    ScanParams,
)
from feedrate.pipeline.outdir import TABLE, clear_other_receipts
from feedrate.pipeline.replacement import identity_in
from feedrate.records.table import Table
from feedrate.sources.copies import is_zip
from feedrate.sources.reading import Reading
from feedrate.sources.registry import FOLDER, KINDS
from feedrate.storage import S3Path, locate


def scanned_table(job: JobParams) -> Table:
    scanned = read_json(Path(job.scan))
    root, staging = locate(scanned["root"]), scanned.get("staging")
    table = Table(job.outdir.path / TABLE, root, staging and Path(staging))
    table.borrowed = scanned.get("downloaded", False)
    if table.id != scanned["table"]:
        raise FeedrateError(
            f"{quoted(table.path)} is not the scan's table. Run again with -R scan."
        )
    return table


def reading_of(job: ScanParams | ConvertParams, path: Path) -> Reading:
    ours = job.outdir.written_folders(map(locate, job.source.storages))
    if path.is_relative_to(job.outdir.state):
        ours = []
    elif not path.is_relative_to(job.outdir.path):
        ours.append(job.outdir.path)
    return Reading(path, job.source.options, (*ours,))


def existing_table(
    job: ScanParams | ConvertParams, kind: str, reading: Reading | None = None
) -> Table:
    """The table of the user's shards in their own order. It is made once for a listing."""
    from feedrate.sources.kinds.shards.in_place import table_in_place

    work = job.outdir.listing / "existing"
    if kind not in SHARD_KINDS:
        raise Unsupported(
            f"the source is {KINDS[kind].description}, and neither shards nor windows"
        )
    if isinstance(path := locate(job.source.path), S3Path) or is_zip(path):
        raise Unsupported("shards are timed as they stand only on a disk, and outside a zip file")
    if job.source.options.get("val_fraction"):
        raise Unsupported("your shards mix the samples that val_fraction holds out with the others")
    lock = job.outdir.lock(work.name)  # each storage has a job that asks for it
    try:
        if (made := read_json(work / "made.json")) is None:
            made = {"refused": ""}
            try:
                table_in_place(kind, reading or reading_of(job, path), work, job.source.limit)
            except Unsupported as refusal:
                made["refused"] = str(refusal)
            write_json(work / "made.json", made)
    finally:
        os.close(lock)
    if made["refused"]:
        raise Unsupported(made["refused"])
    return Table(work / TABLE)


def recode(job: RecodeParams) -> Receipt:
    from feedrate.sources.recode import recode as recode_table
    from feedrate.sources.retile import retile

    variant, start, used = job.variant, time.perf_counter(), time.process_time()
    staging, table = job.outdir.recoded(variant.recoding), scanned_table(job)
    if variant.chunks:
        table = retile(table, json.loads(variant.chunks), staging, staging / TABLE)
        say(f"chunks of {variant.chunks}: {counted(len(table), 'tile')}")
    else:
        how = (variant.images, variant.short_side, staging, staging / TABLE, job.threads)
        table = recode_table(table, *how, keyframe_interval=variant.keyframe_interval)
        count = counted(len(table), "video" if variant.keyframe_interval else "image")
        say(f"{variant.encoding}: {count} encoded, {console.size(table.bytes)}")
    # As the other costs are summed over their parts, this is over its threads.
    return {"seconds": max(time.perf_counter() - start, time.process_time() - used)}


class _Copies:
    """A step's work on each of the run's copies. Its receipt says which have dropped out.

    A format may refuse the data. And a copy that fails must not keep the others from their results,
    so it counts as refused, and fails the run at its end.
    """

    def __init__(self, job: ConvertParams, *earlier: str) -> None:
        self._job, self._tables = job, dict[str, Table]()
        token = job.receipt.name.partition(".")[0]
        self.receipts = [read_json(job.receipt.with_name(f"{token}.{s}.json")) for s in earlier]
        self.out: dict[str, Receipt] = {}  # by name
        for receipt in self.receipts:
            self.out |= receipt["out"]

    @property
    def _remaining(self) -> list[CopyParams]:
        return [copy for copy in self._job.copies if copy.name not in self.out]

    @cached_property
    def _kind(self) -> str:
        return str(read_json(Path(self._job.scan)).get("kind", FOLDER))

    def _is_by_file(self, copy: CopyParams) -> bool:
        """Whether each of the user's files is one shard, which a table's rows and tiles are not."""
        if not spec_of(copy.variant.format).users_shards or copy.variant.options.server:
            return False
        return self._kind != "arrays" or "window" not in self._job.source.options

    def _table(self, copy: CopyParams) -> Table:
        job = self._job
        if self._is_by_file(copy):
            return existing_table(job, self._kind)
        if (encoding := copy.variant.recoding) not in self._tables:
            staging = job.outdir.recoded(encoding)
            table = Table(staging / TABLE, staging) if copy.recoded else scanned_table(job)
            self._tables[encoding] = table
        return self._tables[encoding]

    def _conversion(self, copy: CopyParams) -> Conversion:
        return Conversion(self._table(copy), self._job.outdir.conversions / copy.name)

    @contextmanager
    def _attempt(self, copy: CopyParams, may_fail: bool = True) -> Iterator[None]:
        try:
            yield
        except Unsupported as refusal:
            say(f"{copy.variant.folder}: unsupported: {refusal}")
            self.out[copy.name] = {"refused": str(refusal)}
        except FeedrateError as error:
            if not may_fail or isinstance(error, StorageError) or len(self._job.all_folders) == 1:
                raise
            self.out[copy.name] = {"refused": f"its conversion failed: {error}", "failed": True}

    def prepare(self) -> None:
        job = self._job
        owner, scanned = job.outdir.owner(job.overwrite), read_json(Path(job.scan))
        provenance = scanned["provenance"]
        # Since this run began, another may have claimed one of its folders. It then takes no other.
        for path in job.all_folders:
            owner.check(locate(path))
        for copy in [] if job.overwrite else job.copies:  # before any of them is touched
            with self._attempt(copy, may_fail=False):
                check_against_earlier(job.outdir, copy, self._table(copy), provenance)
        for copy in job.copies:
            clear_other_receipts(Path(copy.receipt))
            Path(copy.receipt).unlink(missing_ok=True)
        for copy in self._remaining:
            variant, work = copy.variant, job.outdir.conversions / copy.name
            with self._attempt(copy, may_fail=False):
                folder, table = locate(copy.folder), self._table(copy)
                earlier = identity_in(job.outdir.provenance(claimed_id(folder) or ""))
                made = Conversion.prepare(
                    table=table,
                    name=variant.format,
                    folder=folder,
                    work=work,
                    shard_size=1 if self._is_by_file(copy) else variant.shard_size,
                    options=variant.options,
                    owner=owner,
                    provenance=scanned["published"],
                    updates=not job.overwrite and earlier == identity_in(provenance),
                )
                job.outdir.note_provenance(made.id, copy.name, provenance)

    def write(self) -> None:
        job, together = self._job, defaultdict[Any, list[Conversion]](list)
        for copy in self._remaining:
            if (conversion := self._conversion(copy)).copies_by_shard:
                together[copy.variant.recoding, *conversion.plan.shards].append(conversion)
                continue
            with self._attempt(copy):  # a plugin writes all in its first part, so spread those
                conversion.write_part((job.part + job.copies.index(copy)) % job.parts, job.parts)
        for conversions in together.values():
            write_together(conversions, job.part, job.parts)

    def index(self) -> None:
        for copy in self._remaining:
            with self._attempt(copy):
                self._conversion(copy).write_indices()

    def verify_part(self) -> dict[str, float]:
        seconds = {}
        for copy in self._remaining:
            with self._attempt(copy):
                seconds[copy.name] = self._conversion(copy).verify_part(
                    self._job.part, self._job.parts
                )
        return seconds

    def _cost(self, copy: CopyParams) -> Receipt:
        conversion = self._conversion(copy)
        parts = [own["seconds"][copy.name] for own in self.receipts if "seconds" in own]
        cost = conversion.finish(parts)
        cost["write_s"] += sum(read_json(Path(path))["seconds"] for path in copy.recoded)
        records = counted(len(conversion.plan.table), "record")
        line = f"{copy.variant.folder}: {records} verified in {quoted(copy.folder)}"
        kept = f". It kept {len(conversion.kept):,} of its {cost['shards']:,} shards."
        say(line + kept if conversion.kept else line)
        return cost

    def finish(self) -> None:
        """Writes each copy's own receipt."""
        for copy in self._job.copies:
            variant, cost = copy.variant, {}
            if copy.name not in self.out:
                with self._attempt(copy):
                    cost = self._cost(copy)
            about = {"storage": copy.storage, "format": variant.format, "variant": variant.name}
            about |= {"images": variant.encoding, "folder": copy.folder}
            lossy = {"lossy": variant.encoding not in LOSSLESS}
            write_json(Path(copy.receipt), about | lossy | self.out.get(copy.name, cost))


def prepare(job: ConvertParams) -> Receipt:
    (copies := _Copies(job)).prepare()
    return {"out": copies.out}


def convert(job: ConvertParams) -> Receipt:
    (copies := _Copies(job, "prepared")).write()
    return {"out": copies.out}


def index(job: ConvertParams) -> Receipt:
    (copies := _Copies(job, *(f"part{part}" for part in range(job.parts)))).index()
    return {"out": copies.out}


def verify_part(job: ConvertParams) -> Receipt:
    seconds = (copies := _Copies(job, "indexed")).verify_part()
    return {"out": copies.out, "seconds": seconds}


def verify(job: ConvertParams) -> Receipt:
    _Copies(job, "indexed", *(f"verified{part}" for part in range(job.verify_parts))).finish()
    return {}


def convert_all(job: ConvertParams) -> Receipt:
    """For a small source, where starting a job would take longer than its step."""
    copies = _Copies(job)
    for step in (copies.prepare, copies.write, copies.index, copies.finish):
        step()
    return {}


def dataset(job: DatasetParams) -> Receipt:
    """A rule that needs a copy must not go on with none, nor with one that is out of date."""
    if "refused" in (copy := read_json(Path(job.copy))):
        raise FeedrateError(f"{quoted(copy['folder'])} was not written: {copy['refused']}")
    return {}
