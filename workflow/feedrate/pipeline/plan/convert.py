"""The plan of the rules from `recode` to `verify`, which make all of a run's copies together."""

import os
import secrets
from pathlib import Path
from typing import Any

from feedrate.dataset.claim import is_in_place
from feedrate.durable import fingerprint, read_json
from feedrate.formats import format_names
from feedrate.formats.variants import DEFAULT, Variant
from feedrate.pipeline.invocation import CONVERT_RULES, SCAN_RULES
from feedrate.pipeline.job_params import ConvertParams, CopyParams, Receipt, RecodeParams
from feedrate.pipeline.outdir import SKIPPED, TABLE
from feedrate.pipeline.plan.context import Context
from feedrate.pipeline.plan.scan import ScanPlan
from feedrate.pipeline.replacement import written_by
from feedrate.records.filenames import MANIFEST
from feedrate.storage import Location
from feedrate.storage.cassandra_url import CASSANDRA

_ONE_JOB_BYTES = 700_000_000  # of all copies together
_RECORD_BYTES = 3000  # what a record costs besides its bytes


class ConvertPlan:
    def __init__(self, run: Context, scan: ScanPlan) -> None:
        self._run, self._scan = run, scan
        self._variants = {v.folder: v for name in format_names() for v in run.settings.copies(name)}
        self.receipts = {
            (storage, variant): self._receipt(storage, variant)
            for storage in (*run.settings.locations, CASSANDRA)
            for variant in self._variants.values()
            if storage in run.settings.locations_of(variant.format)
        }
        self._recodings = {own.recoding: own for own in self._variants.values() if own.recoding}
        self._recode_receipts = {name: self._recode_receipt(name) for name in self._recodings}
        self.recode_pattern = run.receipt("recode_{encoding}", "{token}")
        names = run.decide("pending copies", self._pending_names)
        self.pending = [
            (s, variant) for s, variant in self.receipts if f"{s}.{variant.folder}" in names
        ]
        self._earlier: dict[str, int] = run.decide("earlier records", self._earlier_records)
        self.in_one_job: bool = run.decide("one conversion job", self._is_small)
        self._token = run.decide("conversion", lambda: secrets.token_hex(8))

    def _pending_names(self) -> list[str]:
        """The copies that this run makes."""
        return [
            f"{storage}.{variant.folder}"
            for (storage, variant), receipt in self.receipts.items()
            if variant.format in self._run.converted and not os.path.exists(receipt)
        ]

    def _is_outdated(self, receipt: Path) -> bool:
        """Only a pending copy's receipt is a rule's output, so Snakemake cannot tell."""
        run = self._run
        scanned = [self._scan.receipt, run.output(TABLE), run.output(SKIPPED)]
        if run.invocation.forces(*SCAN_RULES, *CONVERT_RULES) or not all(
            map(os.path.exists, scanned)
        ):
            return True
        return os.path.getmtime(receipt) < os.path.getmtime(scanned[0])

    def _earlier_records(self) -> dict[str, int]:
        """By name, for the pending copies that are there to be updated."""
        found = {}
        for storage, variant in () if self._run.settings.overwrite else self.pending:
            name, folder = f"{storage}.{variant.folder}", self.folder(storage, variant)
            for path in self._run.outdir.receipts(name).glob("*.done.json"):
                if (records := (read_json(path) or {}).get("records")) and (
                    folder / MANIFEST
                ).exists():
                    found[name] = records
        return found

    def share_to_write(self, storage: str, variant: Variant) -> float:
        """If the source has grown, the others are taken to be as they were."""
        now, before = self._scan.record_count, self._earlier.get(f"{storage}.{variant.folder}", 0)
        return 1 - before / now if before < now else 1.0

    @property
    def passes(self) -> float:
        """Over the source's data, for all pending copies."""
        return sum(self.share_to_write(*copy) for copy in self.pending)

    def _is_small(self) -> bool:
        asked = {*self._run.invocation.targets, *self._run.invocation.forced}
        # A step that is named runs by itself, and would meet the one job at the same work.
        if self._run.cluster or not self._scan.is_listed or asked & {*CONVERT_RULES}:
            return False
        size = self._scan.record_count * (self._scan.record_bytes + _RECORD_BYTES)
        return size * self.passes <= _ONE_JOB_BYTES

    def stage(self, name: str) -> str:
        """The receipt of a step, which it takes for all pending copies."""
        return self._run.receipt("convert", self._token, name)

    def folder(self, storage: str, variant: Variant) -> Location:
        return self._run.settings.locations_of(variant.format)[storage] / variant.folder

    def verified(self, *formats: str) -> list[str]:
        """The last receipts of these formats' copies."""
        return [path for (_, variant), path in self.receipts.items() if variant.format in formats]

    @property
    def pending_receipts(self) -> list[str]:
        return [self.receipts[copy] for copy in self.pending]

    def _recoded(self, variant: Variant) -> list[str]:
        """The receipt of the records that a copy is made from, unless they are the source's."""
        return [*filter(None, [self._recode_receipts.get(variant.recoding)])]

    @property
    def recoded(self) -> list[str]:
        return sorted({path for _, variant in self.pending for path in self._recoded(variant)})

    def outdated(self) -> list[tuple[Location, Variant]]:
        """The copies that have not been converted from the source as it is now."""
        missing = (copy for copy, path in self.receipts.items() if not Path(path).exists())
        return [(self.folder(storage, variant), variant) for storage, variant in missing]

    def to_convert(self) -> list[tuple[Location, Variant]]:
        return [(folder, v) for folder, v in self.outdated() if v.format in self._run.converted]

    @property
    def parts(self) -> int:
        if self.in_one_job:
            return 1
        wanted = self._scan.parts_for(self.passes if self._scan.is_listed else 1)
        return wanted if self._run.cluster else min(wanted, self._run.cores)

    @property
    def verify_parts(self) -> int:
        """0 where the job that finishes the datasets can verify them too."""
        return self.parts if self.parts > 1 else 0

    def _recode_receipt(self, encoding: str) -> str:
        table, key = self._run.outdir.recoded(encoding) / TABLE, fingerprint(self._scan.receipt)
        return self._run.reuse_or_new(f"recode_{encoding}", key, lambda *_: table.exists())

    def _receipt(self, storage: str, variant: Variant) -> str:
        run, folder, format = self._run, self.folder(storage, variant), variant.format

        def is_valid(path: Path, receipt: Receipt) -> bool:
            if format not in run.converted:  # its results stay in the report without its data
                return True
            if (
                run.invocation.forces("convert", f"convert_{format}")
                or "failed" in receipt
                or self._is_outdated(path)
            ):
                return False
            return "refused" in receipt or is_in_place(folder, receipt["seal"], run.cluster)

        options = variant.shard_size if variant.name == DEFAULT else variant.to_json()
        step = f"{storage}.{variant.folder}"
        # A plugin that this outdir has never used need not be imported.
        is_used = format in run.converted or run.outdir.receipts(step).exists()
        plugin = run.plugin_states([format] if is_used else [])
        server = variant.options.server
        key = fingerprint(self._scan.receipt, folder, options, *plugin, *filter(None, [server]))
        return run.reuse_or_new(step, key, is_valid)

    def recode_params(self, wildcards: Any) -> RecodeParams:
        return RecodeParams(**self._scan.job_params, variant=self._recodings[wildcards.encoding])

    def params(self, wildcards: Any) -> ConvertParams:
        run = self._run
        copies = [
            CopyParams(
                storage=storage,
                variant=variant,
                folder=str(self.folder(storage, variant)),
                recoded=self._recoded(variant),
                receipt=self.receipts[storage, variant],
            )
            for storage, variant in self.pending
        ]
        return ConvertParams(
            **self._scan.job_params,
            source=self._scan.source,
            copies=copies,
            all_folders=[*map(str, written_by(run.settings, run.converted))],
            part=int(wildcards.get("part", 0)),
            parts=self.parts,
            verify_parts=self.verify_parts,
            overwrite=run.settings.overwrite,
        )
