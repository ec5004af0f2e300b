"""The plan of one run, as the rules see it. `plan/` has each stage's part."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import feedrate
from feedrate import config
from feedrate.config import Settings
from feedrate.durable import fingerprint
from feedrate.pipeline.invocation import Invocation
from feedrate.pipeline.job_params import JobParams, ReportParams, to_json
from feedrate.pipeline.outdir import CONTACT_SHEET, MARKDOWN, REPORT
from feedrate.pipeline.plan.bench import BenchPlan
from feedrate.pipeline.plan.context import Context
from feedrate.pipeline.plan.convert import ConvertPlan
from feedrate.pipeline.plan.scan import ScanPlan
from feedrate.records.filenames import MANIFEST
from feedrate.sources.registry import FOLDER
from feedrate.sources.summary import SourceSummary


class Run(Context):
    def __init__(
        self,
        settings: Settings,
        invocation: Invocation,
        summary: SourceSummary | None,
        decided: dict[str, Any] | None = None,
        kind: str = FOLDER,  # AUTO if only the compute nodes can see the source
    ) -> None:
        super().__init__(settings, invocation, kind, {} if decided is None else decided)
        self.scan = ScanPlan(self, summary)
        self.convert = ConvertPlan(self, self.scan)
        self.bench = BenchPlan(self, self.scan, self.convert)

    def to_json(self) -> dict[str, Any]:
        _ = self.report_receipt("report"), self.bench.profile  # which decide all that is still open
        return {
            "settings": self.settings.to_remember() | {"outdir": str(self.outdir.path)},
            "overwrite": self.settings.overwrite,
            "invocation": asdict(self.invocation) | {"typed": {}},
            "decided": self.decided,
        }

    @classmethod
    def from_json(cls, value: dict[str, Any], summary: SourceSummary | None = None) -> "Run":
        settings = config.parse({"overwrite": value["overwrite"]}, value["settings"])
        return cls(settings, Invocation(**value["invocation"]), summary, value["decided"])

    @property
    def threads(self) -> int:
        """For a job that takes the whole machine. On a cluster it asks for a node instead."""
        return 1 if self.cluster else self.cores

    def report_receipt(self, step: str) -> str:
        """For `aggregate` or `report`. Any change in what they are told redoes them."""
        final = self.bench.final if self.bench.has_final else None
        token = self.decide(
            "report", lambda: fingerprint(feedrate.__version__, asdict(self.report_params()), final)
        )
        return self.receipt(step, token)

    def report_params(self) -> ReportParams:
        bench = self.bench
        has_diagnosis = bench.required_diagnosis or Path(bench.diagnosis).exists()
        untouched = (
            self.convert.folder(storage, variant)
            for storage, variant in self.convert.receipts
            if variant.format in bench.reported
            and variant.format not in self.converted
            and storage not in bench.options.remote
        )
        return ReportParams(
            **self.scan.job_params,
            **self.values("target_rate", "seed", "train_function", "eval_function", "demo", "view"),
            benchmarks=bench.reported,
            final=bench.has_final,
            tried=bench.tried,
            diagnosis=bench.diagnosis if has_diagnosis else None,
            gone=[str(folder) for folder in untouched if not (folder / MANIFEST).exists()],
            settings_line=self.settings.model_copy(update={"overwrite": False}).line(),
        )

    @property
    def everything(self) -> list[str]:
        """Snakemake does not remake a missing file in mid-chain unless a target lists it."""
        return [
            self.scan.receipt,
            *self.convert.made(*self.benchmarked),
            *self.bench.made,
            *self.bench.required_final,
            *self.bench.required_diagnosis,
            self.report_receipt("report"),
            *map(self.output, (REPORT, MARKDOWN, CONTACT_SHEET)),
        ]

    def job(self, step: str, *formats: str) -> Callable[[Any], str]:
        """A rule's `params`. A function, or Snakemake would take JSON's braces for wildcards."""
        params: dict[str, Callable[[Any], JobParams]] = {
            "scan": self.scan.params,
            "recode": self.convert.recode_params,
            "convert": self.convert.params,
            "try_transform": lambda _: self.bench.timed_params(),
            "bench": lambda _: self.bench.params(*formats),
            "final": lambda _: self.bench.ranked_params(),
            "diagnose": lambda _: self.bench.ranked_params(),
            "profile": lambda _: self.bench.profile_params(),
            "report": lambda _: self.report_params(),
        }
        return lambda wildcards: to_json(params[step](wildcards))
