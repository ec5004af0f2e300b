"""The plan of one run: which receipts Snakemake should want, and what each job is told.

A step ends by writing a receipt, whose name holds a *token*: a fingerprint of all that the step
depends on, the tokens before it included. A change therefore asks for files that do not exist yet,
and Snakemake needs no memory of its own. To redo a step whose inputs are the same (its data was
deleted, or a cell failed), we give it a new token.
"""

import json
import secrets
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import feedrate
from feedrate import machine
from feedrate.bench.cells import COLD, WARM
from feedrate.bench.plan import Brief
from feedrate.config import Settings
from feedrate.durable import fingerprint, read_json
from feedrate.formats import FORMATS
from feedrate.formats.claim import MANIFEST, is_in_place
from feedrate.formats.variants import DEFAULT, ORIGINAL, Variant
from feedrate.pipeline.invocation import Invocation
from feedrate.pipeline.outdir import FINAL, REPORT, TABLE, Outdir, trials_name
from feedrate.pipeline.replacement import identity
from feedrate.pipeline.sizes import image_bytes
from feedrate.sources.folder import Survey

MACHINE = 1000  # a timed job takes all of this resource, and so runs alone
_LAYOUT = 1  # of the receipts; raise it when a step's output changes
_PART_BYTES, _PART_FILES, _MOST_PARTS = 32_000_000, 10_000, 64


class Run:
    def __init__(self, settings: Settings, invocation: Invocation, survey: Survey) -> None:
        self.settings, self.invocation, self.outdir = settings, invocation, Outdir(settings.outdir)
        self.converted = invocation.formats(settings.formats)
        self.benchmarked = invocation.formats(settings.formats, benchmarked=True)
        self.cores = machine.cores()
        # `--cores 8` on two cores would start eight jobs; this holds it to two.
        self.one_core = max(1, MACHINE // self.cores)
        self.survey = survey
        share = min(1.0, (settings.limit or survey.files) / survey.files)
        work = share * max(survey.bytes / _PART_BYTES, survey.files / _PART_FILES)
        self.parts = max(1, min(_MOST_PARTS, int(work**0.5 + 1)))

        self._scanning = identity(settings) | self._values("on_bad_sample", "max_bad_percent")
        self.scanned = self._receipt(
            "scan", fingerprint(_LAYOUT, self._scanning, survey.fingerprint)
        )
        self._variants = {v.folder: v for format in FORMATS for v in settings.copies(format)}
        self._conversions = {
            (storage, variant): self._conversion_receipt(storage, variant)
            for storage in settings.locations
            for variant in self._variants.values()
        }
        self._recodings = {
            variant.encoding: self._recoding_receipt(variant.encoding)
            for variant in self._variants.values()
            if variant.images != ORIGINAL
        }
        # Training reads the whole dataset, whatever `limit` leaves for the benchmark.
        too_large = {
            variant.encoding
            for variant in self._variants.values()
            if settings.cache == "auto"
            and survey.files * image_bytes(variant, survey) > machine.memory()
        }
        usual = COLD if ORIGINAL in too_large else WARM
        self.brief = Brief(
            **self._values("loaders", "workloads", "batch_size", "seed", "access", "sweep"),
            preset=settings.effort,
            cache=usual if settings.cache == "auto" else settings.cache,
            too_large=sorted(too_large),
        )
        self.measured = {format: self._bench_receipt(format) for format in FORMATS}

    def _values(self, *keys: str) -> dict[str, Any]:
        return {key: getattr(self.settings, key) for key in keys}

    def _receipt(self, step: str, token: str, stage: str = "done") -> str:
        return str(self.outdir.receipts(step) / f"{token}.{stage}.json")

    def _token(self, step: str, key: str, holds: Callable[[Any], bool]) -> str:
        """That of the step's receipt for this key, if there is one and it still holds."""
        for path in self.outdir.receipts(step).glob(f"{key}-*.done.json"):
            if (receipt := read_json(path)) is not None and holds(receipt):
                return path.name.partition(".")[0]
        return f"{key}-{secrets.token_hex(4)}"

    def folder(self, storage: str, variant: Variant) -> Path:
        return self.settings.locations[storage] / variant.folder

    def _recoding_receipt(self, encoding: str) -> str:
        def holds(receipt: dict[str, Any]) -> bool:
            return (self.outdir.recoded(encoding) / TABLE).exists()

        step = f"recode_{encoding}"
        return self._receipt(step, self._token(step, fingerprint(self.scanned), holds))

    @property
    def recoding(self) -> str:
        """The pattern of a recoding's receipt."""
        return self._receipt("recode_{encoding}", "{token}")

    def recoded(self, wildcards: Any) -> list[str]:
        """The receipt of the images that a copy is made from, unless they are the source's."""
        receipt = self._recodings.get(self._variants[wildcards.dataset].encoding)
        return [receipt] if receipt else []

    def _conversion_receipt(self, storage: str, variant: Variant) -> str:
        folder, format = self.folder(storage, variant), variant.format

        def holds(receipt: dict[str, Any]) -> bool:
            if format not in self.converted:  # its results stay in the report without its data
                return True
            if self.invocation.forces("convert", f"convert_{format}"):
                return False
            return "refused" in receipt or is_in_place(folder, receipt["seal"])

        how = variant.shard_size if variant.name == DEFAULT else asdict(variant)
        step = f"{storage}.{variant.folder}"
        return self._receipt(step, self._token(step, fingerprint(self.scanned, folder, how), holds))

    def remeasures(self, format: str) -> bool:
        """Whether the user asked for new trials, in place of those that could be kept."""
        alias = ["all"] if format in self.settings.formats else []
        return format in self.benchmarked and self.invocation.forces(
            format, f"bench_{format}", *alias
        )

    def _bench_receipt(self, format: str) -> str:
        def holds(receipt: dict[str, Any]) -> bool:
            if not (self.outdir.path / trials_name(format)).exists():
                return False
            return format not in self.benchmarked or not (
                receipt["faults"] or self.remeasures(format)
            )

        # Results from another machine or other libraries are never ranked with this one's.
        key = fingerprint(self.verified(format), asdict(self.brief), self._machine)
        return self._receipt(f"bench_{format}", self._token(f"bench_{format}", key, holds))

    @cached_property
    def _machine(self) -> list[Any]:
        return [machine.processor(), self.cores, machine.memory(), machine.versions()]

    def conversion(self, stage: str) -> str:
        """The pattern of a conversion's receipts."""
        return self._receipt("{storage}.{dataset}", "{token}", stage)

    def verified(self, *formats: str) -> list[str]:
        return [path for (_, copy), path in self._conversions.items() if copy.format in formats]

    def copies(self) -> dict[tuple[str, Variant], bool]:
        """By storage and variant: whether it has been converted from the source as it is now."""
        return {copy: Path(path).exists() for copy, path in self._conversions.items()}

    @property
    def benchmarks(self) -> list[str]:
        """The receipts that this run must have."""
        return [self.measured[format] for format in self.benchmarked]

    @cached_property
    def reported(self) -> dict[str, str]:
        """Those, and the ones of other formats that exist and are current."""
        receipts = self.measured.items()
        return {f: path for f, path in receipts if f in self.benchmarked or Path(path).exists()}

    @cached_property
    def final(self) -> str:
        def holds(receipt: dict[str, Any]) -> bool:
            again = receipt["faults"] or self.invocation.forces(FINAL)
            there = (self.outdir.path / trials_name(FINAL)).exists()
            return there and not (again and self.invocation.decides)

        return self._receipt(FINAL, self._token(FINAL, fingerprint(self.reported), holds))

    @cached_property
    def finals(self) -> list[str]:
        """The final's receipt, if this run must have it."""
        wanted = self.brief.effort.final_rounds and self.invocation.decides
        return [self.final] if wanted else []

    @cached_property
    def _reporting(self) -> dict[str, Any]:
        return {
            "benchmarks": self.reported,
            "final": bool(self.finals) or Path(self.final).exists(),
            "gone": [
                str(self.folder(storage, variant))
                for storage, variant in self._conversions
                if variant.format in self.reported
                and variant.format not in self.converted
                and not (self.folder(storage, variant) / MANIFEST).exists()
            ],
            "scan": self.scanned,
            "cache": self.brief.cache,
            "demo": self.settings.demo,
            "source_bytes": self.survey.bytes,
            "settings": self._values("target_rate", "seed"),
            "settings_line": self.settings.model_copy(update={"overwrite": False}).line(),
        }

    def reporting(self, step: str) -> str:
        final = self.final if self._reporting["final"] else None
        return self._receipt(step, fingerprint(feedrate.__version__, self._reporting, final))

    def output(self, name: str) -> str:
        return str(self.outdir.path / name)

    @property
    def everything(self) -> list[str]:
        """Snakemake does not remake a missing file in mid-chain unless a target lists it."""
        steps = [*self.verified(*self.benchmarked), *self.benchmarks, *self.finals]
        return [self.scanned, *steps, self.reporting("report"), self.output(REPORT)]

    def job(self, step: str, format: str = "") -> Callable[[Any], str]:
        """A function, since Snakemake would look for wildcards in a string's braces."""

        def describe(wildcards: Any) -> str:
            values: dict[str, Any] = {"outdir": str(self.outdir.path)}
            if step == "scan":
                values |= self._scanning | {
                    "locations": [*map(str, self.settings.locations.values())]
                }
            elif step == "recode":
                values |= {"scan": self.scanned, "encoding": wildcards.encoding}
            elif step == "convert":
                variant = self._variants[wildcards.dataset]
                values |= {
                    **{key: value for key, value in wildcards.items() if key != "token"},
                    "variant": asdict(variant),
                    "folder": str(self.folder(wildcards.storage, variant)),
                    "scan": self.scanned,
                    "recoded": self.recoded(wildcards),
                    "parts": self.parts,
                }
            elif step == "bench":
                values |= {"brief": asdict(self.brief), "format": format}
                values["conversions"] = self.verified(format)
            elif step == FINAL:
                values |= {"brief": asdict(self.brief), "benchmarks": self.reported}
            else:
                values |= self._reporting
            return json.dumps(values, sort_keys=True)

        return describe
