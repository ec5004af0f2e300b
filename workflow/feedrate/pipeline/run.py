"""The plan of one run: which receipts Snakemake should want, and what each job is told.

A step ends by writing a receipt, whose name holds a *token*: a fingerprint of all that the step
depends on, the tokens before it included. A change therefore asks for files that do not exist yet,
and Snakemake needs no memory of its own. To redo a step whose inputs are the same (its data was
deleted, or a cell failed), we give it a new token.
"""

import json
import secrets
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import feedrate
from feedrate import config, machine
from feedrate.bench.plan import Brief
from feedrate.config import Settings
from feedrate.durable import checksum, fingerprint, read_json
from feedrate.formats import EXISTING, format_names
from feedrate.formats.claim import MANIFEST, is_in_place
from feedrate.formats.variants import DEFAULT, ORIGINAL, Variant
from feedrate.loaders import CPU
from feedrate.loaders import access as patterns
from feedrate.pipeline.invocation import SCANNING, Invocation
from feedrate.pipeline.outdir import (
    DIAGNOSE,
    FINAL,
    MARKDOWN,
    PROFILE,
    RELIST,
    REPORT,
    TABLE,
    Outdir,
    trials_name,
)
from feedrate.pipeline.replacement import identity
from feedrate.plugins import environments
from feedrate.plugins.registry import plugins
from feedrate.sources.folder import Survey
from feedrate.sources.kinds import FOLDER, KINDS, PYTHON, is_spooled
from feedrate.sources.watching import unchanged
from feedrate.storage import Location, S3Path
from feedrate.usercode import file_of

_LAYOUT = 2  # of the receipts; raise it when a step's output changes
_PART_BYTES, _PART_FILES, _MOST_PARTS = 32_000_000, 10_000, 64

T = TypeVar("T")


def is_far(settings: Settings, cluster: bool) -> bool:
    """Whether a look at the source costs too much to take at every start."""
    return cluster or isinstance(settings.source.path, S3Path)


def lists_in_a_job(settings: Settings, cluster: bool, kind: str) -> bool:
    return is_far(settings, cluster) or is_spooled(kind, settings.source.options)


def needs_gpu(settings: Settings) -> bool:
    """`raw` and requests on demand give bytes, which stay where they are."""
    epochs = any(patterns.request_size(access) is None for access in settings.access)
    return settings.device != CPU and epochs and {*settings.workloads} != {"raw"}


def formats_for(settings: Settings, kind: str) -> tuple[str, ...]:
    companion = KINDS[kind].companion if kind in KINDS else ""
    if companion == EXISTING and isinstance(settings.source.path, S3Path):
        return settings.formats
    unasked = companion and "formats" not in settings.model_fields_set
    return (*settings.formats, companion) if unasked else settings.formats


def _checksum(file: Any) -> str:
    return checksum(file.read_bytes()) if file.exists() else ""


class Run:
    """Without a `survey`, a job lists the source. `decided` is what an earlier parse found."""

    def __init__(
        self,
        settings: Settings,
        invocation: Invocation,
        survey: Survey | None,
        decided: dict[str, Any] | None = None,
        kind: str = FOLDER,  # AUTO if only the compute nodes can see the source
    ) -> None:
        self.settings, self.invocation, self.outdir = settings, invocation, Outdir(settings.outdir)
        self.cluster, self.cores = invocation.cluster, machine.cores()
        self._survey, self._decided = survey, {} if decided is None else decided
        self.kind = self._decide("kind", lambda: kind)
        self.formats = formats_for(settings, self.kind)
        self.converted = invocation.formats(self.formats)
        self.benchmarked = invocation.formats(self.formats, benchmarked=True)
        self.spooled = is_spooled(self.kind, settings.source.options)

        self._scanning = identity(settings) | self._values("on_bad_sample", "max_bad_percent")
        self._scanning |= {"kind": self.kind} if self.spooled else {}
        in_a_job = lists_in_a_job(settings, self.cluster, self.kind)
        self.listing = self._listing_receipt() if in_a_job else None
        state = self.listing or self._decide("source", lambda: self.listed.fingerprint)
        self._scan_token = fingerprint(_LAYOUT, self._scanning, state)
        self.scanned = self.scanning("done")
        self._variants = {v.folder: v for format in format_names() for v in settings.copies(format)}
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
        self.brief = Brief(
            **self._values("loaders", "workloads", "batch_size", "seed", "cache"),
            **self._values("access", "sweep", "nodes"),
            device=settings.device if needs_gpu(settings) else CPU,
            preset=settings.effort,
            world_size=settings.world_sizes,
            cluster=self.cluster,
            view=settings.source.view,
            train_function=settings.train_function or "",
            fit_batch=self.spooled and "batch_size" not in settings.model_fields_set,
            remote=[name for name, at in settings.locations.items() if isinstance(at, S3Path)],
        )
        self.measured = {format: self._bench_receipt(format) for format in format_names()}

    def to_json(self) -> dict[str, Any]:
        self.reporting("report")  # the last receipt, which decides all before it
        self._decide(PROFILE, secrets.token_hex)
        return {
            "settings": self.settings.to_remember() | {"outdir": str(self.outdir.path)},
            "overwrite": self.settings.overwrite,
            "invocation": asdict(self.invocation) | {"typed": {}},
            "decided": self._decided,
        }

    @classmethod
    def from_json(cls, value: dict[str, Any], survey: Survey | None = None) -> "Run":
        settings = config.parse({"overwrite": value["overwrite"]}, value["settings"])
        return cls(settings, Invocation(**value["invocation"]), survey, value["decided"])

    def _decide(self, question: str, look: Callable[[], T]) -> T:
        """For all that depends on chance, on this machine, or on the files as they are now."""
        if question not in self._decided:
            self._decided[question] = look()
        return self._decided[question]

    @property
    def survey(self) -> Survey | None:
        """None until the source has been listed."""
        if not self._survey and self.listing and (receipt := read_json(Path(self.listing))):
            self._survey = Survey.from_json(receipt["survey"])
        return self._survey

    @property
    def listed(self) -> Survey:
        assert self.survey
        return self.survey

    @property
    def parts(self) -> int:
        """Fewer on a cluster, where each waits in the queue."""
        if not (survey := self.survey):
            return 1
        share = min(1.0, (self.settings.limit or survey.files) / survey.files)
        work = share * max(survey.bytes / _PART_BYTES, survey.files / _PART_FILES)
        return min(_MOST_PARTS, int(work ** (1 / 3 if self.cluster else 1 / 2) + 1))

    @property
    def scan_parts(self) -> int:
        """0 where the job that listed the source has read all of it."""
        return self.parts if self.listing and not (self.survey and self.survey.spooled) else 0

    @property
    def verified_parts(self) -> int:
        """0 where the job that finishes a dataset can verify it too."""
        return self.parts if self.parts > (1 if self.cluster else 2) else 0

    @property
    def threads(self) -> int:
        """For a job that takes the whole machine. On a cluster it asks for a node instead."""
        return 1 if self.cluster else self.cores

    def _values(self, *keys: str) -> dict[str, Any]:
        return {key: getattr(self.settings, key) for key in keys}

    def _receipt(self, step: str, token: str, stage: str = "done") -> str:
        return str(self.outdir.receipts(step) / f"{token}.{stage}.json")

    def _token(self, step: str, key: str, holds: Callable[[Any], bool]) -> str:
        """That of the step's receipt for this key, if there is one and it still holds."""

        def look() -> str:
            for path in self.outdir.receipts(step).glob(f"{key}-*.done.json"):
                if (receipt := read_json(path)) is not None and holds(receipt):
                    return path.name.partition(".")[0]
            return f"{key}-{secrets.token_hex(4)}"

        return self._decide(step, look)

    def _listing_receipt(self) -> str:
        def holds(receipt: dict[str, Any]) -> bool:
            usable = self.outdir.listing.exists() and not (self.outdir.listing / RELIST).exists()
            if not usable or self.invocation.forces(*SCANNING):
                return False
            far = is_far(self.settings, self.cluster)
            return far or unchanged(self.outdir.listing, receipt.get("watched", 0))

        source = self.settings.source
        files = [*map(file_of, source.transforms or ()), *[source.path] * (self.kind == PYTHON)]
        code = self._decide("source code", lambda: [_checksum(file) for file in files])
        key = fingerprint(_LAYOUT, self._scanning, self.cluster, *code)
        return self._receipt("list_source", self._token("list_source", key, holds))

    def scanning(self, stage: str) -> str:
        return self._receipt("scan", self._scan_token, stage)

    def folder(self, storage: str, variant: Variant) -> Location:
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
            return "refused" in receipt or is_in_place(folder, receipt["seal"], self.cluster)

        how = variant.shard_size if variant.name == DEFAULT else asdict(variant)
        step = f"{storage}.{variant.folder}"
        met = format in self.converted or self.outdir.receipts(step).exists()  # else spare imports
        key = fingerprint(self.scanned, folder, how, *self._plugins([format] * met))
        return self._receipt(step, self._token(step, key, holds))

    def _plugins(self, names: Iterable[str]) -> list[Any]:
        own = filter(None, map(plugins().get, names))
        return [self._decide(f"plugin {p.name}", partial(environments.state, p)) for p in own]

    def remeasures(self, format: str) -> bool:
        """Whether the user asked for new trials, in place of those that could be kept."""
        alias = ["all"] if format in self.formats else []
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
        loaders = self._plugins(self.settings.loaders)
        key = fingerprint(self.verified(format), self._timed, self._machine, *loaders)
        return self._receipt(f"bench_{format}", self._token(f"bench_{format}", key, holds))

    @cached_property
    def _machine(self) -> list[Any]:
        """On a cluster this is not the machine that measures, and each trial records its own."""
        own = [] if self.cluster else [machine.processor(), self.cores, machine.memory()]
        has_gpu = not self.cluster and self.brief.device != CPU
        return self._decide(
            "machine", lambda: [*own, *([machine.gpu()] if has_gpu else []), machine.versions()]
        )

    @cached_property
    def _timed(self) -> dict[str, Any]:
        """What a timed job is told. An edit to the user's function makes its results stale."""
        function = self.settings.train_function
        return {
            "brief": asdict(self.brief),
            "scratches": {name: at.pattern for name, at in self.settings.scratches.items()},
            "code": self._decide("code", lambda: function and _checksum(file_of(function))),
        }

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
        return self._decide(
            "reported",
            lambda: {f: p for f, p in receipts if f in self.benchmarked or Path(p).exists()},
        )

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
    def _has_final(self) -> bool:
        return self._decide("has final", lambda: bool(self.finals) or Path(self.final).exists())

    @cached_property
    def diagnosis(self) -> str:
        def holds(receipt: dict[str, Any]) -> bool:
            again = receipt["target_rate"] != self.settings.target_rate
            again |= "stopped" in receipt or self.invocation.forces(DIAGNOSE)
            there = (self.outdir.path / trials_name(DIAGNOSE)).exists()
            return there and not (again and self.diagnoses_now)

        key = fingerprint(self.reported, self._has_final and self.final)
        return self._receipt(DIAGNOSE, self._token(DIAGNOSE, key, holds))

    @property
    def diagnoses_now(self) -> bool:
        return self.settings.diagnose and self.invocation.decides

    @property
    def diagnoses(self) -> list[str]:
        """The diagnosis's receipt, if this run must have it."""
        return [self.diagnosis] if self.diagnoses_now else []

    @property
    def profiling(self) -> str:
        """It is made anew whenever it is asked for, as any of the code may have changed."""
        return self._receipt(PROFILE, self._decide(PROFILE, secrets.token_hex)[:8])

    @property
    def _reporting(self) -> dict[str, Any]:
        return self._decide("reporting", self._what_to_report)

    def _what_to_report(self) -> dict[str, Any]:
        return {
            "benchmarks": self.reported,
            "final": self._has_final,
            "diagnosis": self.diagnosis
            if self.diagnoses or Path(self.diagnosis).exists()
            else None,
            "gone": [
                str(self.folder(storage, variant))
                for storage, variant in self._conversions
                if variant.format in self.reported
                and variant.format not in self.converted
                and storage not in self.brief.remote
                and not (self.folder(storage, variant) / MANIFEST).exists()
            ],
            "scan": self.scanned,
            "demo": self.settings.demo,
            "settings": self._values("target_rate", "seed", "train_function"),
            "view": self.settings.source.view,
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
        steps += self.diagnoses
        steps += [self.reporting("report"), self.output(REPORT), self.output(MARKDOWN)]
        return [self.scanned, *steps]

    def _about_the_source(self) -> dict[str, Any]:
        return self._values("limit", "seed", "on_bad_sample", "max_bad_percent") | {
            "source": str(self.settings.source.path or ""),
            "splits": self.settings.source.splits,
            "kind": self.kind,
            "options": self.settings.source.options,
            "identity": identity(self.settings),
            "locations": [*map(str, self.settings.locations.values())],
        }

    def job(self, step: str, format: str = "") -> Callable[[Any], str]:
        """A function, since Snakemake would look for wildcards in a string's braces."""

        timed = self._timed | {"scan": self.scanned}

        def describe(wildcards: Any) -> str:
            values: dict[str, Any] = {"outdir": str(self.outdir.path), "cluster": self.cluster}
            if step == "scan":
                values |= self._about_the_source() | dict(wildcards.items())
                values |= {"parts": self.scan_parts, "listing": self.listing}
                values["stands"] = EXISTING in self.benchmarked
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
                    "verified_parts": self.verified_parts,
                }
                values |= self._about_the_source() if variant.format == EXISTING else {}
            elif step == "bench":
                values |= timed | {"format": format, "conversions": self.verified(format)}
                values["staged_from"] = next(iter(self.settings.locations))
            elif step in (FINAL, DIAGNOSE, PROFILE):
                values |= timed | {"benchmarks": self.reported, "final": self._has_final}
                values["target_rate"] = self.settings.target_rate
                if step == PROFILE:
                    profile = self.settings.profile
                    values |= {"cell": profile.wanted, "packages": profile.packages}
            else:
                values |= self._reporting
            return json.dumps(values, sort_keys=True)

        return describe
