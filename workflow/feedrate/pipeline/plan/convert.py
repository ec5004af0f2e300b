"""The plan of the rules from `recode` to `verify`, for each storage, format and variant."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from feedrate.dataset.claim import is_in_place
from feedrate.durable import fingerprint
from feedrate.formats import format_names
from feedrate.formats.variants import DEFAULT, ORIGINAL, Variant
from feedrate.pipeline.job_params import ConvertParams, Receipt, RecodeParams
from feedrate.pipeline.outdir import TABLE
from feedrate.pipeline.plan.context import Context
from feedrate.pipeline.plan.scan import ScanPlan
from feedrate.pipeline.replacement import written_by
from feedrate.storage import Location


class ConvertPlan:
    def __init__(self, run: Context, scan: ScanPlan) -> None:
        self._run, self._scan = run, scan
        self._variants = {v.folder: v for name in format_names() for v in run.settings.copies(name)}
        self.receipts = {
            (storage, variant): self._receipt(storage, variant)
            for storage in run.settings.locations
            for variant in self._variants.values()
        }
        self._recode_receipts = {
            variant.encoding: self._recode_receipt(variant.encoding)
            for variant in self._variants.values()
            if variant.images != ORIGINAL
        }
        self.recode_pattern = run.receipt("recode_{encoding}", "{token}")

    def pattern(self, stage: str) -> str:
        return self._run.receipt("{storage}.{dataset}", "{token}", stage)

    def folder(self, storage: str, variant: Variant) -> Location:
        return self._run.settings.locations[storage] / variant.folder

    def verified(self, *formats: str) -> list[str]:
        """The last receipts of these formats' copies."""
        return [path for (_, variant), path in self.receipts.items() if variant.format in formats]

    def recoded(self, wildcards: Any) -> list[str]:
        """The receipt of the images that a copy is made from, unless they are the source's."""
        receipt = self._recode_receipts.get(self._variants[wildcards.dataset].encoding)
        return [receipt] if receipt else []

    def outdated(self) -> list[tuple[Location, Variant]]:
        """The copies that have not been converted from the source as it is now."""
        missing = (copy for copy, path in self.receipts.items() if not Path(path).exists())
        return [(self.folder(storage, variant), variant) for storage, variant in missing]

    def to_convert(self) -> list[tuple[Location, Variant]]:
        return [(folder, v) for folder, v in self.outdated() if v.format in self._run.converted]

    @property
    def parts(self) -> int:
        return self._scan.data_parts

    @property
    def verify_parts(self) -> int:
        """0 where the job that finishes a dataset can verify it too."""
        return self.parts if self.parts > (1 if self._run.cluster else 2) else 0

    def _recode_receipt(self, encoding: str) -> str:
        table, key = self._run.outdir.recoded(encoding) / TABLE, fingerprint(self._scan.receipt)
        return self._run.reuse_or_new(f"recode_{encoding}", key, lambda *_: table.exists())

    def _receipt(self, storage: str, variant: Variant) -> str:
        run, folder, format = self._run, self.folder(storage, variant), variant.format

        def is_valid(_: Path, receipt: Receipt) -> bool:
            if format not in run.converted:  # its results stay in the report without its data
                return True
            if run.invocation.forces("convert", f"convert_{format}"):
                return False
            return "refused" in receipt or is_in_place(folder, receipt["seal"], run.cluster)

        options = variant.shard_size if variant.name == DEFAULT else asdict(variant)
        step = f"{storage}.{variant.folder}"
        # A plugin that this outdir has never used need not be imported.
        is_used = format in run.converted or run.outdir.receipts(step).exists()
        plugin = run.plugin_states([format] if is_used else [])
        key = fingerprint(self._scan.receipt, folder, options, *plugin)
        return run.reuse_or_new(step, key, is_valid)

    def recode_params(self, wildcards: Any) -> RecodeParams:
        return RecodeParams(**self._scan.job_params, encoding=wildcards.encoding)

    def params(self, wildcards: Any) -> ConvertParams:
        run, variant = self._run, self._variants[wildcards.dataset]
        return ConvertParams(
            **self._scan.job_params,
            source=self._scan.source,
            storage=wildcards.storage,
            variant=variant,
            folder=str(self.folder(wildcards.storage, variant)),
            all_folders=[*map(str, written_by(run.settings, run.converted))],
            recoded=self.recoded(wildcards),
            part=int(wildcards.get("part", 0)),
            parts=self.parts,
            verify_parts=self.verify_parts,
            overwrite=run.settings.overwrite,
        )
