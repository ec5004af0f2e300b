"""The plan of the rules `list_source`, `scan_part` and `scan`."""

from pathlib import Path
from typing import Any

from feedrate.config import Settings
from feedrate.durable import fingerprint, read_json
from feedrate.formats import spec_of
from feedrate.pipeline.invocation import SCAN_RULES
from feedrate.pipeline.job_params import JobParams, Receipt, ScanParams, SourceParams
from feedrate.pipeline.outdir import RELIST, SKIPPED, TABLE, Outdir
from feedrate.pipeline.plan.context import Context
from feedrate.pipeline.replacement import identity
from feedrate.sources import demo, folder
from feedrate.sources.dependencies import unchanged
from feedrate.sources.questions import asking_about
from feedrate.sources.registry import PYTHON, is_plain_folder
from feedrate.sources.scan.inventory import HEADER
from feedrate.sources.scan.skipped import Policy
from feedrate.sources.summary import SourceSummary
from feedrate.storage import S3Path
from feedrate.storage.cassandra_url import CassandraUrl
from feedrate.usercode import code_checksum, file_of

_RECEIPT_VERSION = 4  # raise it when a step's output changes
_PART_BYTES, _PART_FILES, _MAX_PARTS = 32_000_000, 10_000, 64


def source_is_remote(settings: Settings, cluster: bool) -> bool:
    """If so, to look at it costs too much to do at every start."""
    return cluster or isinstance(settings.source.path, S3Path | CassandraUrl)


def needs_listing_job(settings: Settings, cluster: bool, kind: str) -> bool:
    is_plain = is_plain_folder(kind, settings.source.options, settings.source.path)
    return source_is_remote(settings, cluster) or not is_plain


def summarise(settings: Settings, outdir: Outdir) -> SourceSummary:
    """Of a plain folder of images, or of the demo."""
    if not (source := settings.source).path:
        return demo.SUMMARY
    assert not isinstance(source.path, CassandraUrl)
    ours = outdir.written_folders(settings.locations.values())
    with asking_about(source.path, source.kind, source.options):
        return folder.summarise(source.path, ours, source.options.get("splits"))


class ScanPlan:
    """Without a `summary`, it comes from the job that lists the source."""

    def __init__(self, run: Context, summary: SourceSummary | None) -> None:
        self._run, self._summary = run, summary
        self.is_plain_folder = is_plain_folder(
            run.kind, run.settings.source.options, run.settings.source.path
        )
        self._inputs = identity(run.settings) | run.values("on_bad_sample", "max_bad_percent")
        if not self.is_plain_folder:
            self._inputs["kind"] = run.kind
        has_job = needs_listing_job(run.settings, run.cluster, run.kind)
        path = run.settings.source.path
        # On a cluster, only the compute nodes may see it.
        self.source_is_visible = run.decide(
            "visible", lambda: not isinstance(path, Path) or path.exists()
        )
        self.listing = self._listing_receipt() if has_job else None
        state = self.listing or run.decide("source", lambda: self.summary.fingerprint)
        self.receipt, self.part_receipt = (self._receipt(state, s) for s in ("done", "part{part}"))
        # What every job is told.
        self.job_params = vars(
            JobParams(
                outdir=run.outdir,
                cluster=run.cluster,
                is_module=run.invocation.is_module,
                scan=self.receipt,
            )
        )

    @property
    def is_watched(self) -> bool:
        """Whether each run looks for changes. In a module, a user's rule would get stale data."""
        run = self._run
        if not source_is_remote(run.settings, run.cluster):
            return True
        can_look = self.is_plain_folder or isinstance(run.settings.source.path, Path)
        return run.invocation.is_module and self.source_is_visible and can_look

    def _receipt(self, state: str, stage: str) -> str:
        return self._run.receipt("scan", fingerprint(_RECEIPT_VERSION, self._inputs, state), stage)

    def _listing_receipt(self) -> str:
        run, work = self._run, self._run.outdir.listing

        def is_valid(path: Path, receipt: Receipt) -> bool:
            if not work.exists() or (work / RELIST).exists() or run.invocation.forces(*SCAN_RULES):
                return False
            # Only a scan that has yet to run needs the inventory.
            outputs = (self._receipt(str(path), "done"), run.output(TABLE), run.output(SKIPPED))
            if not (work / HEADER).exists() and not all(Path(p).exists() for p in outputs):
                return False
            if not self.is_watched:
                return True
            if not self.is_plain_folder:
                return unchanged(work, receipt["watched"])
            return (
                summarise(run.settings, run.outdir).fingerprint == receipt["survey"]["fingerprint"]
            )

        source = run.settings.source
        files = [*map(file_of, source.transforms or ())]
        if run.kind == PYTHON and isinstance(source.path, Path):
            files.append(source.path)
        code = run.decide("source code", lambda: [*map(code_checksum, files)])
        key = fingerprint(_RECEIPT_VERSION, self._inputs, run.cluster, *code)
        return run.reuse_or_new("list_source", key, is_valid)

    @property
    def is_listed(self) -> bool:
        if not self._summary and self.listing and (receipt := read_json(Path(self.listing))):
            self._summary = SourceSummary.from_json(receipt["survey"])
        return self._summary is not None

    @property
    def summary(self) -> SourceSummary:
        assert self.is_listed and self._summary
        return self._summary

    @property
    def record_count(self) -> int:
        return min(self._run.settings.limit or self.summary.files, self.summary.files)

    @property
    def record_bytes(self) -> float:
        """Their mean size."""
        return self.summary.bytes / self.summary.files

    def parts_for(self, passes: float) -> int:
        """The jobs to share so many passes over the data. Fewer on a cluster, where each queues."""
        if not self.is_listed:
            return 1
        share = passes * self.record_count / self.summary.files
        work = share * max(self.summary.bytes / _PART_BYTES, self.summary.files / _PART_FILES)
        return min(_MAX_PARTS, int(work ** (1 / 3 if self._run.cluster else 1 / 2) + 1))

    @property
    def parts(self) -> int:
        """0 where the rule `scan` checks the records itself. Never on a cluster."""
        in_parts = self.listing and (self._run.cluster or self.parts_for(1) > 1)
        return self.parts_for(1) if in_parts else 0

    @property
    def source(self) -> SourceParams:
        settings = self._run.settings
        return SourceParams(
            path=str(settings.source.path or ""),
            kind=self._run.kind,
            options=settings.source.options,
            seed=settings.seed,
            limit=settings.limit,
            policy=Policy(settings.on_bad_sample, settings.max_bad_percent),
            storages=[*map(str, settings.locations.values())],
        )

    def params(self, wildcards: Any) -> ScanParams:
        return ScanParams(
            **self.job_params,
            source=self.source,
            identity=identity(self._run.settings),
            listing=self.listing,
            part=int(wildcards.get("part", 0)),
            parts=self.parts,
            overwrite=self._run.settings.overwrite,
            times_existing=any(spec_of(name).users_shards for name in self._run.benchmarked),
        )
